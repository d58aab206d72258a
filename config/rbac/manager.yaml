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
    resources: [clusters, machinepools]
    verbs: [get, list, watch]
  # Deleting a pool's Machine is how Cluster API is asked to drain its Node.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [list, watch, delete]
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
    verbs: [create, patch]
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
