{{- include "baton.checkValues" . }}

{{- /* Takes {root, path}. The kubelet cannot show a certificate, so curl does where the router asks for one. */}}
{{- define "baton.routerProbe" -}}
{{- if .root.Values.tls.client.secretName -}}
exec:
  command:
    - curl
    - --fail
    - --silent
    - --show-error
    - --noproxy
    - "*"
    - --insecure
    - --cert
    - /etc/baton/client-tls/tls.crt
    - --key
    - /etc/baton/client-tls/tls.key
    - https://localhost:{{ include "baton.httpPort" "router" }}{{ .path }}
{{- else -}}
httpGet:
  path: {{ .path }}
  port: http
  scheme: {{ .root.Values.tls.server.secretName | empty | ternary "HTTP" "HTTPS" }}
{{- end }}
timeoutSeconds: 5
{{- end }}

{{- $scope := dict "root" . "component" "router" }}
{{- $router := .Values.router }}
{{- $tls := dict "root" . "uses" (list "server" "client") }}
{{ include "baton.deploymentHead" $scope }}
      terminationGracePeriodSeconds: {{ add $router.drainDelaySeconds $router.drainTimeoutSeconds 10 }}
      containers:
        - name: router
          {{- include "baton.image" . | nindent 10 }}
          command: [baton-router]
          args:
            {{- include "baton.commonArgs" . | nindent 12 }}
            {{- range .Values.model.servedNames }}
            {{- include "baton.textArg" (list "--served-model-name" .) | nindent 12 }}
            {{- end }}
            {{- include "baton.textArg" (list "--host" $router.host) | nindent 12 }}
            - --port={{ include "baton.httpPort" "router" }}
            - --grpc-port={{ include "baton.grpcPort" "router" }}
            {{- range include "baton.roles" . | fromJsonArray }}
            - --workers={{ include "baton.fullname" $ }}-{{ . }}.{{ $.Release.Namespace }}.svc:{{ include "baton.grpcPort" . }}
            {{- end }}
            - --disaggregation={{ $router.disaggregation }}
            - --routing-policy={{ $router.routingPolicy }}
            - --grpc-max-connection-age-seconds={{ int $router.grpcMaxConnectionAgeSeconds }}
            - --drain-delay-seconds={{ int $router.drainDelaySeconds }}
            - --drain-timeout-seconds={{ int $router.drainTimeoutSeconds }}
            {{- with $router.otlpTracesEndpoint }}
            {{- include "baton.textArg" (list "--otlp-traces-endpoint" .) | nindent 12 }}
            {{- end }}
            {{- if .Values.tls.server.secretName }}
            - --ssl-certfile=/etc/baton/server-tls/tls.crt
            - --ssl-keyfile=/etc/baton/server-tls/tls.key
            {{- end }}
            {{- if .Values.tls.client.secretName }}
            - --ssl-ca-certs=/etc/baton/client-tls/ca.crt
            {{- end }}
            {{- include "baton.items" $router.extraArgs | nindent 12 }}
          env:
            {{- include "baton.commonEnv" . | nindent 12 }}
            {{- include "baton.secretEnv" (list "BATON_API_KEY" .Values.apiKeySecret) | nindent 12 }}
            {{- include "baton.items" $router.extraEnv | nindent 12 }}
          ports:
            - name: http
              containerPort: {{ include "baton.httpPort" "router" }}
            - name: grpc
              containerPort: {{ include "baton.grpcPort" "router" }}
          {{- /* Not /health, which needs a worker: restarting a router would not bring one. */}}
          startupProbe:
            {{- include "baton.routerProbe" (dict "root" . "path" "/live") | nindent 12 }}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            {{- include "baton.routerProbe" (dict "root" . "path" "/health") | nindent 12 }}
            periodSeconds: 2
          livenessProbe:
            {{- include "baton.routerProbe" (dict "root" . "path" "/live") | nindent 12 }}
            periodSeconds: 10
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml $router.resources | nindent 12 }}
          securityContext:
            {{- toYaml $router.securityContext | nindent 12 }}
          volumeMounts:
            {{- include "baton.commonMounts" . | nindent 12 }}
            {{- include "baton.tlsMounts" $tls | indent 12 }}
            {{- include "baton.items" $router.extraVolumeMounts | nindent 12 }}
      volumes:
        {{- include "baton.commonVolumes" . | nindent 8 }}
        {{- include "baton.tlsVolumes" $tls | indent 8 }}
        {{- include "baton.items" $router.extraVolumes | nindent 8 }}
