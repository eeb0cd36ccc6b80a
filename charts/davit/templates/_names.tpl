{{/* The cut leaves room for "-cloud-controller" in 63 characters. */}}
{{- define "davit.name" -}}
{{- ternary .Release.Name (printf "%s-davit" .Release.Name) (contains "davit" .Release.Name) | trunc 46 | trimSuffix "-" -}}
{{- end -}}

{{/* A part is a dict of root, name, component and values: the autoscaler or the cloud controller. */}}
{{- define "davit.selector" -}}
app.kubernetes.io/name: davit
app.kubernetes.io/instance: {{ toJson .root.Release.Name }}
app.kubernetes.io/component: {{ .component }}
{{- end -}}

{{/* Takes a part, and optionally a namespace and more labels. */}}
{{- define "davit.metadata" -}}
name: {{ toJson .name }}
{{- if not .clusterWide }}
namespace: {{ .namespace | default .root.Release.Namespace | toJson }}
{{- end }}
labels:
  {{- $own := include "davit.selector" . | fromYaml }}
  {{- $common := dict "app.kubernetes.io/version" .root.Chart.AppVersion "app.kubernetes.io/managed-by" .root.Release.Service }}
  {{- merge $own $common (.labels | default dict) | toYaml | nindent 2 }}
{{- end -}}

{{- define "davit.account" -}}
{{- $account := .values.serviceAccount -}}
{{- if and (not $account.create) (not $account.name) -}}
{{- fail (printf "the %s's serviceAccount.name is required when serviceAccount.create is false" .component) -}}
{{- end -}}
{{- $account.name | default .name -}}
{{- end -}}

{{/* Binds a part's account to a role. With rules, it makes the role too. */}}
{{- define "davit.grant" -}}
{{- $kind := ternary "Role" "ClusterRole" (not (empty .namespace)) }}
{{- $name := .part.name }}
{{- if ne (.namespace | default "") .part.root.Release.Namespace }}
{{- $name = printf "%s:%s" .part.root.Release.Namespace $name }}
{{- end }}
{{- $name = printf "%s%s" $name (.suffix | default "") }}
{{- $metadata := include "davit.metadata" (dict "root" .part.root "component" .part.component "name" $name "namespace" .namespace "clusterWide" (empty .namespace)) }}
{{- with .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- $metadata | nindent 2 }}
rules: {{- trim . | nindent 2 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .role | default $name | toJson }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "davit.account" .part | toJson }}, namespace: {{ toJson .part.root.Release.Namespace }}}
{{ end -}}
