{{ include "holdfast.configMap" . }}
