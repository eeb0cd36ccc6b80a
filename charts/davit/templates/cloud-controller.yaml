{{- $values := .Values.cloudController }}
{{- if $values.enabled }}
{{- if not (has .Values.cloudProvider (list "aws" "azure")) }}
{{- fail (printf "cloudController.enabled needs cloudProvider aws or azure, not %q" .Values.cloudProvider) }}
{{- end }}
{{- $part := dict "root" . "name" (printf "%s-cloud-controller" (include "davit.name" .)) "component" "cloud-controller" "values" $values
  "flags" (dict "secure-port" (int $values.port)) "command" (list (printf "/davit-%s" .Values.cloudProvider) "cloud-controller")
  "probe" (dict "path" "/healthz" "port" "https" "scheme" "HTTPS") "hostNetwork" true }}
{{- include "davit.workload" $part }}
{{- if .Values.rbac.create }}
{{- $lease := get $values.extraArgs "leader-elect-resource-name" | default "cloud-controller-manager" }}
{{- $home := get $values.extraArgs "leader-elect-resource-namespace" | default "kube-system" }}
{{- include "davit.grant" (dict "part" $part "rules" (include "davit.rules.cloudController" .)) }}
{{- include "davit.grant" (dict "part" $part "namespace" $home "rules" (include "davit.rules.lease" $lease)) }}
{{- include "davit.grant" (dict "part" $part "namespace" "kube-system" "suffix" "-authentication" "role" "extension-apiserver-authentication-reader") }}
{{- end }}
{{- end }}
