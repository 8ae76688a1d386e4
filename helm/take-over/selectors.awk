# Makes each selector of Fission's router pods match them under both of their labels, fission-router and
# fission-router-fallback: pods of both kinds serve while one Deployment replaces the other.
#
# It reads one object as kustomize writes it: in block style, with sorted keys, and with a list's dashes under its key.

function indent_of(line) {
  match(line, /^ */)
  return RLENGTH
}

# Prints the matchLabels that were held back. If they had the router's label, an expression takes its place.
function flush(    margin) {
  margin = sprintf("%" labels_indent "s", "")
  if (has_router_label) {
    if (expressions_indent != labels_indent) print margin "matchExpressions:"
    print margin "- {key: application, operator: In, values: [fission-router, fission-router-fallback]}"
  }
  if (labels != "") printf "%smatchLabels:\n%s", margin, labels
  labels = ""
  labels_indent = has_router_label = 0
}

# The pod template of the Deployment router must not change, or its pods would be replaced.
/^kind: (NetworkPolicy|PodDisruptionBudget|PodMonitor)$/ || /^  name: router-fallback$/ { applies = 1 }
!applies { print; next }

labels_indent && indent_of($0) > labels_indent {
  if ($0 ~ /^ *application: fission-router$/) has_router_label = 1
  else labels = labels $0 "\n"
  next
}
labels_indent { flush() }
indent_of($0) < expressions_indent { expressions_indent = 0 }

/^ *matchLabels:$/ { labels_indent = indent_of($0); next }
/^ *matchExpressions:$/ { expressions_indent = indent_of($0) }
{ print }
expressions_indent && /^ *- fission-router$/ { print $0 "-fallback" }

END { if (labels_indent) flush() }
