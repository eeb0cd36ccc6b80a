{{/* A part's account, Deployment and budget. It also takes command, flags, hostNetwork and, if it serves a port, probe, which is the
     readiness probe, and livenessPath. */}}
{{- define "davit.workload" -}}
{{- $values := .values }}
{{- $shared := .root.Values }}
{{- $secret := include "davit.configSecret" .root }}
{{- $selector := include "davit.selector" . | fromYaml }}
{{- if $values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "davit.metadata" (merge (dict "name" (include "davit.account" .)) (pick . "root" "component")) | nindent 2 }}
  annotations: {{ toJson $values.serviceAccount.annotations }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "davit.metadata" . | nindent 2 }}
spec:
  replicas: {{ int $values.replicaCount }}
  selector:
    matchLabels: {{ toJson $selector }}
  strategy:
    {{- if .hostNetwork }}
    # A new pod may need the old one's host port.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    # No old pod goes before a new one has proved that it could lead.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  template:
    metadata:
      labels: {{ merge (deepCopy $selector) $values.podLabels | toJson }}
      annotations: {{ merge (dict "checksum/cloud-config" (sha256sum $shared.cloudConfig.content)) $values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ include "davit.account" . | toJson }}
      hostNetwork: {{ .hostNetwork }}
      # davit takes up to 20 s to undo its taints, and then gives up the lease.
      terminationGracePeriodSeconds: 45
      {{- range $field, $value := pick $values "priorityClassName" "dnsPolicy" "nodeSelector" "tolerations" "affinity" | merge (pick $shared "imagePullSecrets") }}
      {{- with $value }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ toJson $selector }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: {{ .component }}
          {{- with $shared.image }}
          image: {{ printf "%s%s" .repository (ternary (printf "@%s" .digest) (printf ":%s" (.tag | default $.root.Chart.AppVersion)) (not (empty .digest))) | toJson }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          command: {{ toJson .command }}
          args: {{- include "davit.args" . | trim | nindent 12 }}
          {{- range $field, $value := pick $values "env" "envFrom" "resources" }}
          {{- with $value }}
          {{ $field }}: {{ toJson . }}
          {{- end }}
          {{- end }}
          {{- with .probe }}
          ports:
            - {name: {{ .port }}, containerPort: {{ int $values.port }}}
          readinessProbe:
            httpGet: {{ toJson . }}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {{ merge (dict "path" $.livenessPath) . | toJson }}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            {{- if $secret }}
            - {name: cloud-config, mountPath: /etc/davit, readOnly: true}
            {{- end }}
            {{- range $values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- if $secret }}
        - name: cloud-config
          secret: {secretName: {{ toJson $secret }}, defaultMode: 288} # 0440
        {{- end }}
        {{- range $values.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- if $values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "davit.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $values.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{ toJson $selector }}
{{- end }}
{{ end -}}
