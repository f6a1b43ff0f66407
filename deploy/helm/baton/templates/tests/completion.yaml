{{- $tls := .Values.tls }}
{{- $port := int .Values.router.service.httpPort }}
{{- /* Long enough to go to a prefill worker. The trace in the answer says whether it did. */}}
{{- $prompt := "The capital of Italy is Rome. The capital of Spain is Madrid. The capital of Japan is Tokyo. The capital of Egypt is Cairo. The capital of Peru is Lima. The capital of France is" }}
{{- $trusted := and $tls.server.secretName $tls.server.caKey }}
{{- $client := dict "root" . "uses" (list "client") }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "baton.metadata" (dict "root" . "component" "test" "annotations" (dict "helm.sh/hook" "test")) | nindent 2 }}
spec:
  {{- include "baton.podBasics" (dict "root" . "settings" (pick .Values.router "nodeSelector" "tolerations")) | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: completion
      {{- include "baton.image" . | nindent 6 }}
      # The key goes through a pipe, which keeps it out of the process list.
      command: [sh, -c, 'printf "Authorization: Bearer %s" "$BATON_API_KEY" | curl --header @- "$@"', curl]
      args:
        - --fail-with-body
        - --silent
        - --show-error
        - --max-time
        - "120"
        # A network policy can take a moment to learn of a new pod.
        - --retry
        - "4"
        - --retry-connrefused
        - --json
        - {{ dict "prompt" $prompt "max_tokens" 4 "temperature" 0 "return_trace" true | toJson | quote }}
        {{- if $trusted }}
        - --cacert
        - /etc/baton/server-ca/ca.crt
        {{- end }}
        {{- if $tls.client.secretName }}
        - --cert
        - /etc/baton/client-tls/tls.crt
        - --key
        - /etc/baton/client-tls/tls.key
        {{- end }}
        {{- if $tls.server.secretName }}
        - --connect-to
        - "::{{ include "baton.routerHost" . }}:{{ $port }}"
        - https://{{ include "baton.tlsHostname" . }}/v1/completions
        {{- else }}
        - http://{{ include "baton.routerHost" . }}:{{ $port }}/v1/completions
        {{- end }}
      env:
        {{- include "baton.secretEnv" (list "BATON_API_KEY" .Values.apiKeySecret) | nindent 8 }}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {cpu: 500m, memory: 128Mi}
      securityContext:
        {{- toYaml .Values.router.securityContext | nindent 8 }}
      volumeMounts:
        {{- if $trusted }}
        - name: server-ca
          mountPath: /etc/baton/server-ca
          readOnly: true
        {{- end }}
        {{- include "baton.tlsMounts" $client | indent 8 }}
  volumes:
    {{- if $trusted }}
    - name: server-ca
      secret:
        secretName: {{ quote $tls.server.secretName }}
        items:
          - {key: {{ quote $tls.server.caKey }}, path: ca.crt}
    {{- end }}
    {{- include "baton.tlsVolumes" $client | indent 4 }}
