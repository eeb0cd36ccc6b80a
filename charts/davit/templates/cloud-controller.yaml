{{- $values := .Values.cloudController }}
{{- if $values.enabled }}
{{- if not (has .Values.cloudProvider (list "aws" "azure")) }}
{{- fail (printf "cloudController.enabled needs cloudProvider aws or azure, not %q" .Values.cloudProvider) }}
{{- end }}
{{- $flags := $values.extraArgs | default dict }}
{{- if include "davit.isOn" (get $flags "once") }}{{ fail "cloudController.extraArgs.once: a Deployment would restart it for ever" }}{{ end }}
{{- $dryRun := include "davit.isOn" (get $flags "dry-run") }}
{{- $part := dict "root" . "name" (printf "%s-cloud-controller" (include "davit.name" .)) "component" "cloud-controller" "values" $values
  "flags" (dict "secure-port" (int $values.port)) "command" (list (printf "/davit-%s" .Values.cloudProvider) "cloud-controller")
  "probe" (dict "path" "/healthz" "port" "https" "scheme" "HTTPS") "livenessPath" "/healthz" "hostNetwork" true }}
{{- if $dryRun }}
{{- $_ := unset $part "probe" }}
{{- $_ := set $part "values" (set (deepCopy $values) "replicaCount" (min 1 $values.replicaCount)) }}
{{- end }}
{{- include "davit.workload" $part }}
{{- if and .Values.rbac.create $dryRun }}
{{- include "davit.grant" (dict "part" $part "rules" (include "davit.rules.cloudControllerDryRun" .)) }}
{{- else if .Values.rbac.create }}
{{- $lease := get $flags "leader-elect-resource-name" | default "cloud-controller-manager" }}
{{- $home := get $flags "leader-elect-resource-namespace" | default "kube-system" }}
{{- include "davit.grant" (dict "part" $part "rules" (include "davit.rules.cloudController" .)) }}
{{- include "davit.grant" (dict "part" $part "namespace" $home "rules" (include "davit.rules.lease" $lease)) }}
{{- include "davit.grant" (dict "part" $part "namespace" "kube-system" "suffix" "-authentication" "role" "extension-apiserver-authentication-reader") }}
{{- end }}
{{- end }}
