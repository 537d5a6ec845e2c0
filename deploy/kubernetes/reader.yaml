# All that `ddptrace diagnose --k8s` needs in a namespace. Bind the role to the people who run it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ddptrace-reader
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ddptrace-reader
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ddptrace-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ddptrace-reader}
subjects:
  - {kind: ServiceAccount, name: ddptrace-reader}
