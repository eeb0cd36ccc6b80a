{{/* The cluster's DNS runs on nodes, so the autoscaler goes without it unless it may have a Service to reach. */}}
{{- define "davit.dnsPolicy" -}}
{{- .Values.dnsPolicy | default (ternary "Default" "ClusterFirst" (empty (include "davit.mayNameAService" .))) -}}
{{- end -}}

{{/* Is not empty if an address is given that is not plainly an IP, or could be given where the chart cannot see. */}}
{{- define "davit.mayNameAService" -}}
{{- $values := .Values -}}
{{- $flags := $values.extraArgs | default dict -}}
{{- $ip := `(([0-9]+\.){3}[0-9]+|\[[0-9a-fA-F:.]+\]|localhost):[0-9]+` -}}
{{- if eq $values.cloudProvider "externalgrpc" -}}
  {{- if not (regexMatch (printf `(?m)^address: *["']?%s` $ip) $values.cloudConfig.content) }}provider{{ end -}}
{{- else if eq $values.cloudProvider "clusterapi" -}}
  {{- if or (include "davit.configSecret" .) (hasKey $flags "cloud-config") }}management cluster{{ end -}}
{{- else if not (has $values.cloudProvider (list "aws" "azure" "gce" "simulated")) -}}
  provider
{{- end -}}
{{- with get $flags "grpc-expander-url" }}{{ if not (regexMatch (printf "^%s$" $ip) (toString .)) }}expander{{ end }}{{ end -}}
{{- if or (hasKey $flags "kubeconfig") (hasKey $flags "kubernetes") }}API server{{ end -}}
{{- range $values.env }}{{ if regexMatch "(?i)proxy|endpoint|_HOST$|^KUBE" (toString .name) }}environment{{ end }}{{ end -}}
{{- if regexMatch `\.svc\b` (toJson (list $values.env $flags $values.cloudConfig.content)) }}name{{ end -}}
{{- if contains "://" (toJson (list $values.env $values.cloudConfig.content)) }}URL{{ end -}}
{{- end -}}
