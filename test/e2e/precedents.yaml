# Every shape of write that the tests make the provider send to Microsoft.Compute, and why Azure is believed to accept it.
#
# A part is the path of a value in the body, without `properties` and list indexes. `=[]` marks an empty list. Conditional
# headers and `?forceDeletion` are parts too. A write must consist of all groups in a shape's `always`, and any of those
# in its `sometimes`. A group is sent whole or not at all, and has one precedent:
#
#   recorded  An exchange that Azure accepted, as <recording>#<number>
#   capz      A cluster for which CAPZ was observed to send it
#   example   An example of Azure's REST API reference
#   cited     The lines that show it, at a fixed version of a widely used client or of Azure's documentation
#   assumed   None. This armsim setting takes the other side, and docs/selftest.md lists it

shapes:
  - name: create a scale set
    request: PUT virtualMachineScaleSets
    always: [create-only, set, sku]
    sometimes: &model [uniform, flexible, fault-domains, set-zones, zone-balance, set-linux, set-windows, set-password,
      set-community-image, set-marketplace-image, set-own-image, set-plan, set-disk-size, set-disk-type, set-ephemeral,
      set-ephemeral-placement, set-data-disks, set-data-disk-caching, set-data-disk-type, set-disk-encryption,
      set-confidential-disk, set-confidential-key, disk-controller, set-ultra-ssd, set-security-type, set-host-encryption,
      set-boot-log-account, set-backend-pools, set-extensions, set-extension-settings, set-extension-secrets, set-spot,
      set-price, set-notice, set-notice-off, set-identity, set-user-identities, no-data-disks,
      no-extensions, set-reservation, set-edge-zone, set-security-group, set-application-groups, set-gateway-pools,
      set-nat-pools, sku]
  - name: give a scale set a new model
    request: PUT virtualMachineScaleSets
    always: [conditional-put, set, put-without-sku]
    sometimes: *model
  - name: create a scale set without a profile
    request: PUT virtualMachineScaleSets
    always: [create-only, set-without-profile]
    sometimes: [set-zones]
  - name: change a scale set's zone balance
    request: PUT virtualMachineScaleSets
    always: [conditional-put, rebalance]
  - name: grow a scale set, or give it a join token or tags
    request: PATCH virtualMachineScaleSets
    always: [conditional-patch]
    sometimes: [patched-sku, patched-tags, patched-upgrade-mode, join-data-community, join-data-marketplace,
      join-data-own-image]
  - name: add zones to a scale set
    request: PATCH virtualMachineScaleSets
    always: [conditional-patch, patched-zones]
    sometimes: [patched-tags]
  - name: delete instances
    request: POST virtualMachineScaleSets/delete
    always: [batch-delete]
    sometimes: [forced-batch-delete]
  - name: bring instances to the latest model
    request: POST virtualMachineScaleSets/manualupgrade
    always: [manual-upgrade]
  - name: delete a scale set
    request: DELETE virtualMachineScaleSets
    always: [set-delete]
  - name: create a VM
    request: PUT virtualMachines
    always: [vm]
    sometimes: [create-only, vm-linux, vm-windows, vm-community-image, vm-marketplace-image, vm-own-image, vm-plan,
      vm-zone, vm-edge-zone, vm-disk-size, vm-disk-type, vm-ephemeral, vm-ephemeral-placement, vm-data-disks,
      vm-data-disk-caching, vm-data-disk-type, vm-disk-encryption, vm-confidential-disk, vm-confidential-key,
      vm-ultra-ssd, vm-security-type, vm-host-encryption, vm-boot-log-account, vm-spot,
      vm-price, vm-notice, vm-identity,
      vm-user-identities, vm-availability-set, vm-scale-set, vm-reservation, vm-delete-options, vm-data-disk-delete-option]
  - name: delete a VM
    request: DELETE virtualMachines
    always: [vm-delete]
    sometimes: [forced-vm-delete]
  - name: sign the URL of a VM's boot log
    request: POST virtualMachines/retrieveBootDiagnosticsData
    always: [boot-log]
  - name: sign the URL of an instance's boot log
    request: POST virtualMachineScaleSets/virtualMachines/retrieveBootDiagnosticsData
    always: [instance-boot-log]
  - name: create an extension
    request: PUT virtualMachines/extensions
    always: [extension]
    sometimes: [create-only, extension-settings, extension-secrets]
  - name: create an availability set
    request: PUT availabilitySets
    always: [availability-set]
    sometimes: [create-only]
  - name: delete an availability set
    request: DELETE availabilitySets
    always: [availability-set-delete]
  - name: delete a disk
    request: DELETE disks
    always: [disk-delete]
  - name: change a resource's tags
    request: PATCH tags
    always: [tags]

groups:
  create-only: {parts: [If-None-Match], assumed: putIgnoresIfNoneMatch}
  conditional-patch: {parts: [If-Match], assumed: patchIgnoresIfMatch}
  conditional-put:
    parts: [If-Match]
    cited: &cloud-provider https://github.com/kubernetes-sigs/cloud-provider-azure/blob/v1.34.3/pkg/provider/azure_vmss.go#L1327-L1337, which has an ETag, a profile and no sku

  # Scale sets. A leading dot stands for `virtualMachineProfile.`.
  set:
    parts: [location, tags, orchestrationMode, singlePlacementGroup, .diagnosticsProfile.bootDiagnostics.enabled,
      .osProfile.adminUsername, .osProfile.computerNamePrefix, .osProfile.customData, .storageProfile.osDisk.caching,
      .storageProfile.osDisk.createOption, .storageProfile.osDisk.osType,
      .networkProfile.networkInterfaceConfigurations.name, .networkProfile.networkInterfaceConfigurations.primary,
      .networkProfile.networkInterfaceConfigurations.enableAcceleratedNetworking,
      .networkProfile.networkInterfaceConfigurations.enableIPForwarding,
      .networkProfile.networkInterfaceConfigurations.ipConfigurations.name,
      .networkProfile.networkInterfaceConfigurations.ipConfigurations.primary,
      .networkProfile.networkInterfaceConfigurations.ipConfigurations.privateIPAddressVersion,
      .networkProfile.networkInterfaceConfigurations.ipConfigurations.subnet.id]
    capz: machinepool
  sku: {parts: [sku.name, sku.tier, sku.capacity], recorded: "test_vmss_create_and_modify#45"}
  put-without-sku:
    parts: []
    cited: *cloud-provider
  uniform: {parts: [overprovision, upgradePolicy.mode], capz: machinepool}
  flexible: {parts: [platformFaultDomainCount, .networkProfile.networkApiVersion], capz: pool-flexible}
  fault-domains: {parts: [platformFaultDomainCount], recorded: "test_vmss_update#18"}
  set-zones: {parts: [zones], capz: pool-flexible}
  zone-balance:
    parts: [zones, zoneBalance]
    cited: https://github.com/hashicorp/terraform-provider-azurerm/blob/fae580791926/internal/services/compute/linux_virtual_machine_scale_set_resource.go#L464
  rebalance: {parts: [location, tags, zones, zoneBalance], assumed: setFeaturesAreFixed}
  set-without-profile:
    parts: [location, tags, orchestrationMode, singlePlacementGroup, platformFaultDomainCount]
    cited: https://github.com/hashicorp/terraform-provider-azurerm/blob/fae580791926/internal/services/compute/orchestrated_virtual_machine_scale_set_resource.go#L810, which adds a profile only if there is a sku
  set-linux:
    parts: [.osProfile.linuxConfiguration.disablePasswordAuthentication,
      .osProfile.linuxConfiguration.ssh.publicKeys.keyData, .osProfile.linuxConfiguration.ssh.publicKeys.path]
    recorded: "test_vmss_update_image#49"
  set-windows: {parts: [.osProfile.windowsConfiguration.enableAutomaticUpdates], recorded: "test_vmss_update#18"}
  set-password:
    parts: [.osProfile.adminPassword, .osProfile.windowsConfiguration.enableAutomaticUpdates]
    capz: machinepool-windows
  set-community-image: {parts: [.storageProfile.imageReference.communityGalleryImageId], capz: machinepool}
  set-marketplace-image:
    parts: [.storageProfile.imageReference.publisher, .storageProfile.imageReference.offer,
      .storageProfile.imageReference.sku, .storageProfile.imageReference.version]
    recorded: "Test_Compute_VMSS_20220301_CRUD#19"
  set-own-image: {parts: [.storageProfile.imageReference.id], example: VirtualMachineScaleSet_Create_FromACustomImage}
  set-plan: {parts: [plan.name, plan.product, plan.publisher], capz: pool-identity}
  set-disk-size: {parts: [.storageProfile.osDisk.diskSizeGB], recorded: "test_vmss_update#18"}
  set-disk-type: {parts: [.storageProfile.osDisk.managedDisk.storageAccountType], recorded: "test_vmss_update#18"}
  set-ephemeral: {parts: [.storageProfile.osDisk.diffDiskSettings.option], capz: pool-spot}
  set-ephemeral-placement:
    parts: [.storageProfile.osDisk.diffDiskSettings.option, .storageProfile.osDisk.diffDiskSettings.placement]
    example: VirtualMachineScaleSet_CreateA_WithDiffOsDiskUsingDiffDiskPlacement
  set-data-disks:
    parts: [.storageProfile.dataDisks.createOption, .storageProfile.dataDisks.diskSizeGB, .storageProfile.dataDisks.lun]
    recorded: "CanCreateUpdateFromPIRWithManagedDisk#0"
  set-data-disk-caching: {parts: [.storageProfile.dataDisks.caching], recorded: "CanCreateUpdateFromPIRWithManagedDisk#0"}
  set-data-disk-type: {parts: [.storageProfile.dataDisks.managedDisk.storageAccountType], capz: pool-identity}
  set-disk-encryption:
    parts: [.storageProfile.osDisk.managedDisk.diskEncryptionSet.id,
      .storageProfile.dataDisks.managedDisk.diskEncryptionSet.id]
    example: VirtualMachineScaleSet_Create_WithDiskEncryptionSetResource
  set-confidential-disk:
    parts: [.storageProfile.osDisk.managedDisk.securityProfile.securityEncryptionType]
    example: VirtualMachineScaleSet_Create_WithSecurityTypeConfidentialVM
  set-confidential-key:
    parts: [.storageProfile.osDisk.managedDisk.securityProfile.securityEncryptionType,
      .storageProfile.osDisk.managedDisk.securityProfile.diskEncryptionSet.id]
    cited: https://github.com/hashicorp/terraform-provider-azurerm/blob/fae580791926/internal/services/compute/virtual_machine_scale_set.go#L1448-L1449
  disk-controller: {parts: [.storageProfile.diskControllerType], recorded: "test_vmss_update#18"}
  set-ultra-ssd:
    parts: [additionalCapabilities.ultraSSDEnabled]
    cited: https://github.com/kubernetes-sigs/cluster-api-provider-azure/blob/v1.26.0/azure/services/scalesets/spec.go#L279
  set-security-type:
    parts: [.securityProfile.securityType, .securityProfile.uefiSettings.secureBootEnabled,
      .securityProfile.uefiSettings.vTpmEnabled]
    recorded: "test_vmss_update#18"
  set-reservation:
    parts: [.capacityReservation.capacityReservationGroup.id]
    example: VirtualMachineScaleSet_Create_WithCapacityReservation
  set-host-encryption:
    parts: [.securityProfile.encryptionAtHost]
    example: VirtualMachineScaleSet_Create_WithEncryptionAtHost
  set-boot-log-account:
    parts: [.diagnosticsProfile.bootDiagnostics.storageUri]
    example: VirtualMachineScaleSet_Create_WithBootDiagnostics
  set-backend-pools:
    parts: [.networkProfile.networkInterfaceConfigurations.ipConfigurations.loadBalancerBackendAddressPools.id]
    recorded: "test_vmss_update#18"
  set-edge-zone:
    parts: [extendedLocation.name, extendedLocation.type]
    cited: https://github.com/hashicorp/terraform-provider-azurerm/blob/fae580791926/internal/services/compute/linux_virtual_machine_scale_set_resource.go#L399
  # Others attach these four, and a new model repeats them.
  set-security-group:
    parts: [.networkProfile.networkInterfaceConfigurations.networkSecurityGroup.id]
    cited: https://github.com/hashicorp/terraform-provider-azurerm/blob/fae580791926/internal/services/compute/virtual_machine_scale_set.go#L747
  set-application-groups:
    parts: [.networkProfile.networkInterfaceConfigurations.ipConfigurations.applicationSecurityGroups.id]
    cited: &attachments https://github.com/hashicorp/terraform-provider-azurerm/blob/fae580791926/internal/services/compute/virtual_machine_scale_set.go#L782-L785
  set-gateway-pools:
    parts: [.networkProfile.networkInterfaceConfigurations.ipConfigurations.applicationGatewayBackendAddressPools.id]
    cited: *attachments
  set-nat-pools:
    parts: [.networkProfile.networkInterfaceConfigurations.ipConfigurations.loadBalancerInboundNatPools.id]
    cited: *attachments
  set-extensions:
    parts: [.extensionProfile.extensions.name, .extensionProfile.extensions.publisher, .extensionProfile.extensions.type,
      .extensionProfile.extensions.typeHandlerVersion]
    recorded: "Test_Compute_VMSS_20220301_CRUD#30"
  set-extension-settings: {parts: [.extensionProfile.extensions.settings], capz: pool-identity}
  set-extension-secrets:
    parts: [.extensionProfile.extensions.protectedSettings]
    recorded: "CanUpdateWithExtensionProtectedSettings#0"
  set-spot: {parts: [.priority, .evictionPolicy], recorded: "CanCreateLowPriorityVMSSInstance#0"}
  set-price: {parts: [.priority, .billingProfile.maxPrice], recorded: "CanCreateLowPriorityVMSSInstance#0"}
  set-notice:
    parts: [.scheduledEventsProfile.terminateNotificationProfile.enable,
      .scheduledEventsProfile.terminateNotificationProfile.notBeforeTimeout]
    example: VirtualMachineScaleSet_Create_WithTerminateScheduledEventEnabled
  set-notice-off: {parts: [.scheduledEventsProfile.terminateNotificationProfile.enable], assumed: emptyValuesAreIgnored}
  set-identity: {parts: [identity.type], capz: pool-identity}
  set-user-identities:
    parts: [identity.type, identity.userAssignedIdentities]
    cited: https://github.com/kubernetes-sigs/cluster-api-provider-azure/blob/v1.26.0/azure/services/scalesets/spec.go#L260
  no-data-disks:
    parts: [".storageProfile.dataDisks=[]"]
    cited: https://github.com/hashicorp/terraform-provider-azurerm/blob/fae580791926/internal/services/compute/linux_virtual_machine_scale_set_resource.go#L251, which sends the list even if it is empty
  no-extensions:
    parts: [".extensionProfile.extensions=[]"]
    cited: https://github.com/Azure/azure-cli/blob/azure-cli-2.70.0/src/azure-cli/azure/cli/command_modules/vm/custom.py#L4493-L4501, which deletes the last extension in this way

  patched-sku: {parts: [sku.name, sku.tier, sku.capacity], recorded: "CanCreateUpdate#2"}
  patched-tags: {parts: [tags], recorded: "CanCreateUpdate#2"}
  patched-upgrade-mode: {parts: [upgradePolicy.mode], recorded: "CanCreateUpdate#2"}
  join-data-community:
    parts: [.osProfile.customData, .storageProfile.imageReference.communityGalleryImageId]
    cited: &join-data https://github.com/hashicorp/terraform-provider-azurerm/blob/fae580791926/internal/services/compute/linux_virtual_machine_scale_set_resource.go#L506-L619, whose update repeats the set's image
  join-data-marketplace:
    parts: [.osProfile.customData, .storageProfile.imageReference.publisher, .storageProfile.imageReference.offer,
      .storageProfile.imageReference.sku, .storageProfile.imageReference.version]
    cited: *join-data
  join-data-own-image: {parts: [.osProfile.customData, .storageProfile.imageReference.id], cited: *join-data}
  patched-zones:
    parts: [zones]
    cited: https://github.com/hashicorp/terraform-provider-azurerm/blob/fae580791926/internal/services/compute/linux_virtual_machine_scale_set_resource.go#L529-L531
  batch-delete: {parts: [instanceIds], recorded: "test_vmss_create_and_modify#51"}
  forced-batch-delete:
    parts: ["?forceDeletion"]
    cited: https://github.com/kubernetes/autoscaler/blob/01d073645eb4/cluster-autoscaler/cloudprovider/azure/azure_force_delete_scale_set.go#L72-L74
  manual-upgrade: {parts: [instanceIds], recorded: "test_vmss_create_and_modify#26"}
  set-delete: {parts: [], recorded: "test_vmss_create_and_modify#60"}

  # Single VMs.
  vm:
    parts: [location, tags, hardwareProfile.vmSize, diagnosticsProfile.bootDiagnostics.enabled,
      networkProfile.networkInterfaces.id, networkProfile.networkInterfaces.primary, osProfile.adminUsername,
      osProfile.allowExtensionOperations, osProfile.computerName, osProfile.customData, storageProfile.osDisk.caching,
      storageProfile.osDisk.createOption, storageProfile.osDisk.name, storageProfile.osDisk.osType]
    capz: aad
  vm-linux:
    parts: [osProfile.linuxConfiguration.disablePasswordAuthentication,
      osProfile.linuxConfiguration.ssh.publicKeys.keyData, osProfile.linuxConfiguration.ssh.publicKeys.path]
    capz: aad
  vm-windows: {parts: [osProfile.adminPassword, osProfile.windowsConfiguration.enableAutomaticUpdates], capz: windows}
  vm-community-image: {parts: [storageProfile.imageReference.communityGalleryImageId], capz: aad}
  vm-marketplace-image:
    parts: [storageProfile.imageReference.publisher, storageProfile.imageReference.offer,
      storageProfile.imageReference.sku, storageProfile.imageReference.version]
    recorded: "virtualmachineclient#9"
  vm-own-image: {parts: [storageProfile.imageReference.id], example: VirtualMachine_Create_FromACustomImage}
  vm-plan: {parts: [plan.name, plan.product, plan.publisher], example: VirtualMachine_Create_WithAMarketplaceImagePlan}
  vm-zone: {parts: [zones], capz: aad}
  vm-edge-zone: {parts: [extendedLocation.name, extendedLocation.type], capz: edgezone}
  vm-disk-size: {parts: [storageProfile.osDisk.diskSizeGB], capz: aad}
  vm-disk-type: {parts: [storageProfile.osDisk.managedDisk.storageAccountType], recorded: "virtualmachineclient#9"}
  vm-ephemeral: {parts: [storageProfile.osDisk.diffDiskSettings.option], capz: ephemeral}
  vm-ephemeral-placement:
    parts: [storageProfile.osDisk.diffDiskSettings.option, storageProfile.osDisk.diffDiskSettings.placement]
    example: VirtualMachine_Create_WithADiffOsDiskUsingDiffDiskPlacementAsCacheDisk
  vm-data-disks:
    parts: [storageProfile.dataDisks.name, storageProfile.dataDisks.createOption, storageProfile.dataDisks.diskSizeGB,
      storageProfile.dataDisks.lun]
    capz: aad
  vm-data-disk-caching: {parts: [storageProfile.dataDisks.caching], capz: aad}
  vm-data-disk-type:
    parts: [storageProfile.dataDisks.managedDisk.storageAccountType]
    example: VirtualMachine_Create_WithDiskEncryptionSetResource
  vm-disk-encryption:
    parts: [storageProfile.osDisk.managedDisk.diskEncryptionSet.id, storageProfile.dataDisks.managedDisk.diskEncryptionSet.id]
    example: VirtualMachine_Create_WithDiskEncryptionSetResource
  vm-confidential-disk:
    parts: [storageProfile.osDisk.managedDisk.securityProfile.securityEncryptionType]
    example: VirtualMachine_Create_WithSecurityTypeConfidentialVM
  vm-confidential-key:
    parts: [storageProfile.osDisk.managedDisk.securityProfile.securityEncryptionType,
      storageProfile.osDisk.managedDisk.securityProfile.diskEncryptionSet.id]
    example: VirtualMachine_Create_WithSecurityTypeConfidentialVMWithCustomerManagedKeys
  vm-ultra-ssd:
    parts: [additionalCapabilities.ultraSSDEnabled]
    cited: https://github.com/hashicorp/terraform-provider-azurerm/blob/fae580791926/internal/services/compute/linux_virtual_machine_resource.go#L501
  vm-spot:
    parts: [priority, evictionPolicy]
    cited: https://github.com/hashicorp/terraform-provider-azurerm/blob/fae580791926/internal/services/compute/linux_virtual_machine_resource.go#L809-L813
  vm-price:
    parts: [priority, billingProfile.maxPrice]
    cited: https://github.com/hashicorp/terraform-provider-azurerm/blob/fae580791926/internal/services/compute/linux_virtual_machine_resource.go#L819-L824
  vm-security-type:
    parts: [securityProfile.securityType, securityProfile.uefiSettings.secureBootEnabled,
      securityProfile.uefiSettings.vTpmEnabled]
    example: VirtualMachine_Create_WithUefiSettings
  vm-host-encryption: {parts: [securityProfile.encryptionAtHost], example: VirtualMachine_Create_WithEncryptionAtHost}
  vm-boot-log-account:
    parts: [diagnosticsProfile.bootDiagnostics.storageUri]
    example: VirtualMachine_Create_WithBootDiagnostics
  vm-notice:
    parts: [scheduledEventsProfile.terminateNotificationProfile.enable,
      scheduledEventsProfile.terminateNotificationProfile.notBeforeTimeout]
    example: VirtualMachine_Create_WithScheduledEventsProfile
  vm-identity: {parts: [identity.type], recorded: "virtualmachineclient#9"}
  vm-user-identities: {parts: [identity.type, identity.userAssignedIdentities], capz: aad}
  vm-availability-set: {parts: [availabilitySet.id], example: VirtualMachine_Create_InAnAvailabilitySet}
  vm-scale-set:
    parts: [virtualMachineScaleSet.id]
    example: VirtualMachine_Create_InAVmssWithCustomerAssignedPlatformFaultDomain
  vm-reservation:
    parts: [capacityReservation.capacityReservationGroup.id]
    example: VirtualMachine_Create_WithCapacityReservation
  vm-delete-options:
    parts: [storageProfile.osDisk.deleteOption, networkProfile.networkInterfaces.deleteOption]
    cited: &delete-options https://github.com/MicrosoftDocs/azure-compute-docs/blob/0624627e34ee/articles/virtual-machines/delete.md?plain=1#L48-L66
  vm-data-disk-delete-option: {parts: [storageProfile.dataDisks.deleteOption], cited: *delete-options}
  vm-delete: {parts: [], recorded: "test_delete_dependent_resources#16"}
  forced-vm-delete: {parts: ["?forceDeletion"], example: VirtualMachine_Delete_Force}
  boot-log: {parts: [], example: VirtualMachine_RetrieveBootDiagnosticsData}
  instance-boot-log: {parts: [], example: VirtualMachineScaleSetVM_RetrieveBootDiagnosticsData}

  extension:
    parts: [location, publisher, type, typeHandlerVersion]
    cited: &capz-extension https://github.com/kubernetes-sigs/cluster-api-provider-azure/blob/v1.26.0/azure/services/vmextensions/spec.go#L63-L72
  extension-settings: {parts: [settings], cited: *capz-extension}
  extension-secrets: {parts: [protectedSettings], cited: *capz-extension}
  availability-set:
    parts: [location, tags, sku.name, platformFaultDomainCount]
    cited: https://github.com/kubernetes-sigs/cluster-api-provider-azure/blob/v1.26.0/azure/services/availabilitysets/spec.go#L82-L97
  availability-set-delete: {parts: [], example: AvailabilitySet_Delete_MinimumSet_Gen}
  disk-delete:
    parts: []
    cited: https://github.com/kubernetes-sigs/cluster-api-provider-azure/blob/v1.26.0/azure/services/disks/client.go#L59
  tags:
    parts: [operation, tags]
    cited: https://github.com/kubernetes-sigs/cluster-api-provider-azure/blob/v1.26.0/azure/services/tags/tags.go#L106-L117
