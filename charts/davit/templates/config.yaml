{{- with .Values.cloudConfig.content }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "davit.metadata" (dict "root" $ "name" (include "davit.name" $) "component" "config") | nindent 2 }}
data: {{ dict $.Values.cloudConfig.key (b64enc .) | toJson }}
{{- end }}

{{- with .Values.expanderPriorities }}
{{- if not (include "davit.usesPriorities" $) }}{{ fail "expanderPriorities has no effect unless extraArgs.expander includes priority" }}{{ end }}
{{- $lines := list }}
{{- range $priority, $patterns := . }}{{ $lines = append $lines (printf "%s: %s" $priority (toJson $patterns)) }}{{ end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "davit.metadata" (dict "root" $ "name" "cluster-autoscaler-priority-expander" "namespace" (include "davit.stateNamespace" $) "component" "config") | nindent 2 }}
data:
  priorities: {{ join "\n" $lines | toJson }}
{{- end }}
