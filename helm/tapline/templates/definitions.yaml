{{- /*
These are not in crds/, because Helm 4 applies that folder over definitions that exist, Fission's included.
As hooks they are no part of the release, so no upgrade, rollback or uninstall changes or removes them.
Without a cluster to ask, as in `helm template`, every lookup is empty and nothing is known to be absent.
*/}}
{{- if .Values.definitions.install }}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
{{- $definition := $.Files.Get $path | fromYaml }}
{{- if not (lookup $definition.apiVersion $definition.kind "" $definition.metadata.name) }}
{{- $_ := set $definition.metadata "annotations" (dict "helm.sh/hook" "pre-install,pre-upgrade") }}
---
{{ toYaml $definition }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
