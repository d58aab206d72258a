apiVersion: v1
kind: ServiceAccount
metadata:
  name: capvmss-manager
  namespace: capvmss-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capvmss-manager
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [azureclusters, azureclusteridentities, azuremachines, azuremachinepools]
    verbs: [get, list, watch, patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [azuremachinetemplates]
    verbs: [list, watch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [azuremachinepoolmachines]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources:
      - azureclusters/status
      - azuremachines/status
      - azuremachinepools/status
      - azuremachinepoolmachines/status
      - azuremachinetemplates/status
    verbs: [patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch]
  # An externally scaled pool's size is written back to its MachinePool.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinepools]
    verbs: [get, list, watch, patch]
  # A pool's Machine is given the pool's drain timeouts, and is deleted to have its Node drained.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [list, watch, patch, delete]
  # Bootstrap data and client secrets are read; <name>-azure-json is written.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch]
  # For an identity's allowedNamespaces.selector.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: capvmss-manager
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: capvmss-manager
subjects:
  - kind: ServiceAccount
    name: capvmss-manager
    namespace: capvmss-system
