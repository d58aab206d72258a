# A stand-in for the provider, so that the sandbox is tested without it. The tests play its controllers.
apiVersion: v1
kind: Namespace
metadata: {name: capvmss-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: stand-in, namespace: capvmss-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: stand-in}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: stand-in}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stand-in}
subjects:
  - {kind: ServiceAccount, name: stand-in, namespace: capvmss-system}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: capvmss-controller-manager, namespace: capvmss-system}
spec:
  selector:
    matchLabels: {app: stand-in}
  template:
    metadata:
      labels: {app: stand-in}
    spec:
      serviceAccountName: stand-in
      containers:
        - name: manager
          image: example.test/stand-in:v0.0.1
          args: [--from-deployment]
          env:
            - {name: FROM_DEPLOYMENT, value: literal}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: standinclusters.infrastructure.cluster.x-k8s.io
  labels: {cluster.x-k8s.io/v1beta2: v1}
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names: {kind: StandInCluster, plural: standinclusters}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: standinmachines.infrastructure.cluster.x-k8s.io
  labels: {cluster.x-k8s.io/v1beta2: v1}
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names: {kind: StandInMachine, plural: standinmachines}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: standinmachinetemplates.infrastructure.cluster.x-k8s.io
  labels: {cluster.x-k8s.io/v1beta2: v1}
spec:
  group: infrastructure.cluster.x-k8s.io
  scope: Namespaced
  names: {kind: StandInMachineTemplate, plural: standinmachinetemplates}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
