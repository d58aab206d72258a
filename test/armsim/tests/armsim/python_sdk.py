"""Takes a scale set through its life with Microsoft's SDK, and prints what it saw.

Usage: python_sdk.py ARMSIM_URL SUBNET_ID
"""

import json
import sys

from azure.core import MatchConditions
from azure.core.exceptions import ClientAuthenticationError, HttpResponseError
from azure.identity import ClientSecretCredential
from azure.mgmt.compute import ComputeManagementClient
from azure.mgmt.compute import models as compute

URL, SUBNET_ID = sys.argv[1:]
_, _, SUBSCRIPTION, _, GROUP, *_ = SUBNET_ID.split("/")
SCOPE = "https://management.azure.com/.default"


def refuse_other_hosts(event, arguments):
    """The SDK's defaults are Azure's own hosts."""
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect":
        host = arguments[1][0]
    else:
        return
    if host != "127.0.0.1":
        raise RuntimeError(f"{host} is not the simulator")


def credential(secret):
    return ClientSecretCredential("tenant", "python", secret, authority=URL, disable_instance_discovery=True)


def scale_set():
    address = compute.VirtualMachineScaleSetIPConfiguration(name="ip", subnet=compute.ApiEntityReference(id=SUBNET_ID))
    nic = compute.VirtualMachineScaleSetNetworkConfiguration(name="nic", primary=True, ip_configurations=[address])
    image = compute.ImageReference(publisher="Canonical", offer="ubuntu-24_04-lts", sku="server", version="latest")
    return compute.VirtualMachineScaleSet(
        location="eastus",
        sku=compute.Sku(name="Standard_D2s_v3", capacity=2),
        upgrade_policy=compute.UpgradePolicy(mode="Manual"),
        overprovision=False,
        virtual_machine_profile=compute.VirtualMachineScaleSetVMProfile(
            os_profile=compute.VirtualMachineScaleSetOSProfile(
                computer_name_prefix="pool", admin_username="capi", admin_password="Three-classes"
            ),
            storage_profile=compute.VirtualMachineScaleSetStorageProfile(
                image_reference=image, os_disk=compute.VirtualMachineScaleSetOSDisk(create_option="FromImage")
            ),
            network_profile=compute.VirtualMachineScaleSetNetworkProfile(network_interface_configurations=[nic]),
        ),
    )


def main():
    sys.addaudithook(refuse_other_hosts)
    seen = {}
    try:
        credential("wrong").get_token(SCOPE)
    except ClientAuthenticationError as error:
        seen["wrongSecret"] = "refused" if "AADSTS7000215" in error.message else error.message

    azure = ComputeManagementClient(credential("secret"), SUBSCRIPTION, base_url=URL, credential_scopes=[SCOPE])
    sets = azure.virtual_machine_scale_sets
    created = sets.begin_create_or_update(GROUP, "pool", scale_set()).result()
    seen["created"] = [created.provisioning_state, created.sku.capacity]

    def grow(capacity):
        change = compute.VirtualMachineScaleSetUpdate(sku=compute.Sku(capacity=capacity))
        unchanged = {"etag": created.etag, "match_condition": MatchConditions.IfNotModified}
        return sets.begin_update(GROUP, "pool", change, **unchanged).result()

    seen["grown"] = grow(5).sku.capacity
    try:
        grow(6)
    except HttpResponseError as error:
        seen["staleEtag"] = error.status_code

    instances = list(azure.virtual_machine_scale_set_vms.list(GROUP, "pool", expand="instanceView"))
    seen["powerStates"] = [instance.instance_view.statuses[-1].code for instance in instances]
    first = compute.VirtualMachineScaleSetVMInstanceRequiredIDs(instance_ids=[instances[0].instance_id])
    sets.begin_delete_instances(GROUP, "pool", first).result()
    seen["shrunk"] = sets.get(GROUP, "pool").sku.capacity

    sets.begin_delete(GROUP, "pool").result()
    seen["setsLeft"] = len(list(sets.list(GROUP)))
    json.dump(seen, sys.stdout)


if __name__ == "__main__":
    main()
