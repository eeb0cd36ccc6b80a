{{- $part := dict "root" . "name" (include "davit.name" .) "component" "autoscaler" }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "davit.metadata" (set $part "labels" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "davit.selector" $part | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: {{ toJson .Values.serviceMonitor.interval }}}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "davit.metadata" (set $part "labels" .Values.prometheusRule.labels) | nindent 2 }}
{{- $rules := .Files.Get "files/alerts.yaml" }}
{{- /* Only a rule that names this install can tell that it has no target while another has. */}}
{{- if and .Values.serviceMonitor.enabled .Values.autoscaler.enabled (not (include "davit.isOn" (get .Values.extraArgs "dry-run"))) }}
{{- $rules = replace "absent(davit_build_info)" (printf "absent(davit_build_info{namespace=%q, job=%q})" .Release.Namespace $part.name) $rules }}
{{- end }}
spec: {{- $rules | nindent 2 }}
{{- end }}

{{- if .Values.grafanaDashboard.enabled }}
{{- $_ := set $part "name" (printf "%s-dashboard" $part.name) }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "davit.metadata" (set $part "labels" .Values.grafanaDashboard.labels) | nindent 2 }}
data:
  davit.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
