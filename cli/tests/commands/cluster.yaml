apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureClusterIdentity
metadata:
  name: builder
spec:
  type: WorkloadIdentity
  tenantID: tenant
  clientID: client
  allowedNamespaces:
    list: [default]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureCluster
metadata:
  name: shop
spec:
  subscriptionID: 00000000-0000-4000-8000-000000000001
  location: eastus
  identityRef: {kind: AzureClusterIdentity, name: builder}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: shop
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AzureCluster, name: shop}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata:
  name: shop-workers
spec:
  clusterName: shop
  replicas: 3
  failureDomains: ["1", "3"]
  template:
    spec:
      clusterName: shop
      version: v1.34.3
      bootstrap: {dataSecretName: join}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AzureMachinePool, name: shop-workers}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureMachinePool
metadata:
  name: shop-workers
spec:
  location: eastus
  template:
    vmSize: Standard_D2s_v3
    osDisk:
      diskSizeGB: 64
