{{- /* A template's spec cannot change, so another spec gets another name. */}}
{{- define "baton.gpuClaimName" -}}
{{ include "baton.fullname" . }}-{{ toJson .Values.sharedPod | sha256sum | trunc 7 }}
{{- end }}

{{- if .Values.sharedPod.gpus }}
{{- /* A device plug-in gives each GPU to one container, but cuda_ipc needs the reader to see both. */}}
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  {{- include "baton.metadata" (dict "root" . "name" (include "baton.gpuClaimName" .)) | nindent 2 }}
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: {{ quote .Values.sharedPod.gpuDeviceClassName }}
            allocationMode: ExactCount
            count: {{ int .Values.sharedPod.gpus }}
{{- end }}
