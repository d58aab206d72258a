# A second pool that runs Windows. The Linux workers stay, for add-ons that need them.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureMachinePool
metadata:
  name: ${CLUSTER_NAME}-win
  annotations:
    windowsServerVersion: ${WINDOWS_SERVER_VERSION:=windows-2022}
spec:
  location: ${AZURE_LOCATION}
  defaultZones: ${AZURE_NODE_ZONES:=All}
  template:
    vmSize: ${AZURE_NODE_MACHINE_TYPE:=Standard_D2s_v5}
    osDisk:
      osType: Windows
      diskSizeGB: 128
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfig
metadata:
  name: ${CLUSTER_NAME}-win
spec:
  joinConfiguration:
    nodeRegistration:
      name: "{{ ds.meta_data.local_hostname }}"
      kubeletExtraArgs:
        - {name: cloud-provider, value: external}
        # cloud-node-manager sets up only a Node that has the first taint. The second is Cluster API's, which this
        # argument would otherwise displace.
        - name: register-with-taints
          value: node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule,node.cluster.x-k8s.io/uninitialized:NoSchedule
  # Making the first host network cuts the VM off for a moment, so the image's script does that before the join.
  preKubeadmCommands:
    - powershell c:/create-external-network.ps1
  # The image installs the kubelet as a service that does not start by itself.
  postKubeadmCommands:
    - nssm set kubelet start SERVICE_AUTO_START
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachinePool
metadata:
  name: ${CLUSTER_NAME}-win
spec:
  clusterName: ${CLUSTER_NAME}
  replicas: ${WINDOWS_WORKER_MACHINE_COUNT:=1}
  template:
    spec:
      clusterName: ${CLUSTER_NAME}
      version: ${KUBERNETES_VERSION}
      deletion:
        nodeDrainTimeoutSeconds: 1800
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: AzureMachinePool
        name: ${CLUSTER_NAME}-win
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfig
          name: ${CLUSTER_NAME}-win
---
# kubeadm installs kube-proxy for Linux only.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ${CLUSTER_NAME}-win-kube-proxy
data:
  kube-proxy.yaml: |
    apiVersion: apps/v1
    kind: DaemonSet
    metadata:
      name: kube-proxy-windows
      namespace: kube-system
    spec:
      selector:
        matchLabels: {k8s-app: kube-proxy-windows}
      template:
        metadata:
          labels: {k8s-app: kube-proxy-windows}
        spec:
          nodeSelector: {kubernetes.io/os: windows}
          tolerations:
            - operator: Exists
          priorityClassName: system-node-critical
          serviceAccountName: kube-proxy
          hostNetwork: true
          securityContext:
            windowsOptions: {hostProcess: true, runAsUserName: 'NT AUTHORITY\SYSTEM'}
          containers:
            - name: kube-proxy
              image: sigwindowstools/kube-proxy:${KUBERNETES_VERSION}-calico-hostprocess
              workingDir: $env:CONTAINER_SANDBOX_MOUNT_POINT/kube-proxy/
              args: ["$env:CONTAINER_SANDBOX_MOUNT_POINT/kube-proxy/start.ps1"]
              env:
                - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
                - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
              volumeMounts:
                - {name: config, mountPath: /var/lib/kube-proxy}
          volumes:
            - {name: config, configMap: {name: kube-proxy}}
---
# Windows cannot route to an address that a Linux node has borrowed from its block.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ${CLUSTER_NAME}-win-calico
data:
  ipam.yaml: |
    apiVersion: crd.projectcalico.org/v1
    kind: IPAMConfig
    metadata:
      name: default
    spec:
      autoAllocateBlocks: true
      strictAffinity: true
---
apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata:
  name: ${CLUSTER_NAME}-win
spec:
  clusterSelector:
    matchLabels:
      capvmss.infrastructure.cluster.x-k8s.io/windows: ${CLUSTER_NAME}
  strategy: Reconcile
  resources:
    - {kind: ConfigMap, name: "${CLUSTER_NAME}-win-kube-proxy"}
    - {kind: ConfigMap, name: "${CLUSTER_NAME}-win-calico"}
