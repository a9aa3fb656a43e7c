"""Random storage: classes, drivers, free disks, and the volumes that pods mount."""

import itertools

from tests.differential.dice import HOST, REGION, TERMINATING, ZONE, ZONES, manifest, owned_by

DRIVER = "disk.example.com"
TRACKED_DRIVER = "tracked.example.com"  # Publishes its capacity.
# In-tree disks count against these drivers' limits.
MIGRATED_DRIVERS = ["ebs.csi.aws.com", "ebs.csi.aws.com", "pxd.portworx.com", "cinder.csi.openstack.org"]
PLUGINS = [f"kubernetes.io/{name}" for name in ("aws-ebs", "gce-pd", "cinder", "azure-disk", "portworx-volume")]
CSI_ZONES = ["topology.ebs.csi.aws.com/zone", "topology.gke.io/zone", "topology.cinder.csi.openstack.org/zone"]
BETA_ZONE, BETA_REGION = "failure-domain.beta.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/region"
ONCE, ONCE_POD, MANY = "ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany"


def node_affinity(key, values):
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": values}]}
    return {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}


def zone_labels(dice):
    """A node's other labels for its zone. They disagree, so that reading the wrong one shows."""
    return dice.labels(dict.fromkeys(CSI_ZONES, ZONES), 0.8) | dice.labels(
        {BETA_ZONE: ZONES, BETA_REGION: ["east"]}, 0.3
    )


class Storage:
    """Collects in `objects` whatever the volumes that it hands out refer to."""

    def __init__(self, dice, nodes):
        self.dice = dice
        self.nodes = nodes
        self.objects = []
        self.serial = itertools.count(1)
        self.bound_claims = {}
        self.add_classes()
        for node in nodes:
            self.add_limits(node)
        for _ in range(dice.randint(2, 12)):
            self.add_free_disk()

    def add_classes(self):
        dice = self.dice
        zones = [{"matchLabelExpressions": [{"key": ZONE, "values": dice.some(ZONES)}]}]
        late = {"volumeBindingMode": "WaitForFirstConsumer"}
        self.objects += [
            manifest("StorageClass", "immediate", provisioner=DRIVER),
            manifest("StorageClass", "local", provisioner="kubernetes.io/no-provisioner", **late),
            manifest("StorageClass", "anywhere", provisioner=DRIVER, **late),
            manifest("StorageClass", "zonal", provisioner=DRIVER, allowedTopologies=zones, **late),
            manifest("StorageClass", "tracked", provisioner=TRACKED_DRIVER, **late),
            manifest("StorageClass", "ebs", provisioner="kubernetes.io/aws-ebs", **late),
            manifest("StorageClass", "portworx", provisioner="kubernetes.io/portworx-volume", **late),
            manifest("CSIDriver", TRACKED_DRIVER, spec={"storageCapacity": dice.chance(0.9)}),
        ]
        for index in range(dice.randint(1, 4)):
            where = dice.choice([{ZONE: dice.choice(ZONES)}, {HOST: dice.choice(self.nodes)}, {}])
            fields = dice.maybe(0.9, nodeTopology={"matchLabels": where}, capacity=dice.choice(["4Gi", "50Gi"]))
            fields |= dice.maybe(0.3, maximumVolumeSize=dice.choice(["2Gi", "8Gi"]))
            name = f"capacity-{index}"
            self.objects.append(manifest("CSIStorageCapacity", name, "default", storageClassName="tracked", **fields))

    def add_limits(self, node):
        dice = self.dice
        if dice.chance(0.75):
            drivers = [
                {"name": name, "nodeID": node, **dice.maybe(0.85, allocatable={"count": dice.randint(0, 4)})}
                for name in dict.fromkeys(dice.some([DRIVER, TRACKED_DRIVER, *MIGRATED_DRIVERS], most=6))
            ]
            migrated = {"storage.alpha.kubernetes.io/migrated-plugins": ",".join(dice.some(PLUGINS, 2, 5))}
            metadata = dice.maybe(0.8, annotations=migrated)
            self.objects.append(manifest("CSINode", node, metadata=metadata, spec={"drivers": drivers}))
        if dice.chance(0.2):  # A disk that is still attached, though no pod uses it.
            in_tree = dice.maybe(0.4, awsElasticBlockStore={"volumeID": f"vol-{node}"})
            source = {"persistentVolumeName": self.add_volume("immediate", "Released", [ONCE], source=in_tree)}
            spec = {"attacher": MIGRATED_DRIVERS[0] if in_tree else DRIVER, "nodeName": node, "source": source}
            self.objects.append(manifest("VolumeAttachment", f"attached-{node}", spec=spec))

    def add_volume(self, storage_class, phase, modes, metadata=None, source=None, **spec):
        serial = next(self.serial)
        name = f"pv-{serial}"
        spec |= {
            "storageClassName": storage_class,
            "accessModes": modes,
            # No two are the same size: kube-scheduler breaks such ties by map order.
            "capacity": {"storage": f"{self.dice.choice([1, 5, 10, 20]) * 1024 + serial}Mi"},
            **(source or {"csi": {"driver": self.dice.choice([DRIVER, DRIVER, TRACKED_DRIVER]), "volumeHandle": name}}),
        }
        self.objects.append(manifest("PersistentVolume", name, metadata=metadata, spec=spec, status={"phase": phase}))
        return name

    def add_free_disk(self, **spec):
        dice = self.dice
        where = node_affinity(*dice.choice([(HOST, dice.some(self.nodes)), (ZONE, dice.some(ZONES))]))
        self.add_volume(
            dice.choice(["local", "local", "local", "zonal"]),
            "Available" if dice.chance(0.9) else "Released",
            dice.choice([[ONCE], [ONCE], [ONCE, MANY]]),
            {"labels": dice.maybe(0.5, speed="fast"), **(TERMINATING if dice.chance(0.05) else {})},
            **dice.maybe(0.9, **where),
            **dice.maybe(0.1, volumeMode="Block"),
            **spec,
        )

    def volumes(self, pod, namespace, *, resident):
        """The `volumes` of one pod's spec."""
        return [
            {"name": f"v{index}", **self.source(pod, f"v{index}", namespace, resident)}
            for index in range(self.dice.choice([1, 1, 1, 2, 3]))
        ]

    def source(self, pod, volume, namespace, resident):
        dice = self.dice
        if dice.chance(0.25):
            return self.inline_disk()
        name = f"{pod}-{volume}"
        shared = self.bound_claims.setdefault(namespace, [])
        if shared and dice.chance(0.25):
            return {"persistentVolumeClaim": {"claimName": dice.choice(shared)}}
        bound = resident or dice.chance(0.4)
        claim = self.bound_claim(name, namespace) if bound else self.unbound_claim(name, namespace)
        if not resident and dice.chance(0.03):
            claim["metadata"] |= TERMINATING
        if dice.chance(0.97):
            self.objects.append(claim)
        if dice.chance(0.12):
            if resident or dice.chance(0.9):  # A resident that is no owner makes kube-scheduler fail.
                claim["metadata"] |= owned_by("Pod", pod)
            template = {key: claim["spec"][key] for key in ("accessModes", "resources", "storageClassName")}
            return {"ephemeral": {"volumeClaimTemplate": {"spec": template}}}
        if bound:
            shared.append(name)
        return {"persistentVolumeClaim": {"claimName": name}}

    def inline_disk(self):
        dice = self.dice
        disk, read_only = dice.choice(["one", "two"]), dice.chance(0.5)
        iscsi = {"targetPortal": "127.0.0.1:3260", "iqn": f"iqn.2001-04.com.example:{disk}", "lun": 0}
        return dice.choice(
            [
                {"gcePersistentDisk": {"pdName": disk, "readOnly": read_only}},
                {"awsElasticBlockStore": {"volumeID": f"vol-{disk}", "readOnly": read_only}},
                {"portworxVolume": {"volumeID": disk}},
                {"iscsi": {**iscsi, "readOnly": read_only}},
                {"rbd": {"monitors": dice.some(["m1", "m2", "m3"]), "image": disk, "readOnly": read_only}},
                {"emptyDir": {}},
            ]
        )

    def bound_claim(self, name, namespace):
        dice = self.dice
        modes = [dice.choice([ONCE, ONCE, MANY, ONCE_POD])]
        zone_key = dice.choice([ZONE, ZONE, BETA_ZONE])
        labels = dice.choice([{}, {}, {zone_key: "__".join(dice.some(ZONES))}, {REGION: dice.choice(["east", "west"])}])
        where = dice.choice([{}, {}, node_affinity(ZONE, dice.some(ZONES)), node_affinity(HOST, dice.some(self.nodes))])
        if dice.chance(0.4):
            labels, where = self.in_tree_volume()
        reference = {"kind": "PersistentVolumeClaim", "namespace": namespace, "name": name}
        volume = self.add_volume("immediate", "Bound", modes, {"labels": labels}, claimRef=reference, **where)
        claim = self.claim(name, namespace, "immediate", modes, volumeName=volume if dice.chance(0.98) else "gone")
        claim["status"] = {"phase": "Bound" if dice.chance(0.98) else "Lost"}
        if dice.chance(0.98):
            claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        return claim

    def in_tree_volume(self):
        """Its labels, and its source and affinity."""
        dice, disk = self.dice, f"vol-{next(self.serial)}"
        source = dice.choice(
            [
                {"awsElasticBlockStore": {"volumeID": dice.choice([disk, f"aws://a/{disk}"])}},
                {"gcePersistentDisk": {"pdName": disk}},
                {"cinder": {"volumeID": disk}},
                {"azureDisk": {"diskName": disk, "diskURI": f"/subscriptions/s/disks/{disk}", "kind": "Managed"}},
                {"portworxVolume": {"volumeID": disk}},
            ]
        )
        # From several zones GCE's translation derives a region, and fails on names as short as these.
        zones = "__".join(dice.some(ZONES, most=1 if "gcePersistentDisk" in source else 2))
        vocabulary = {ZONE: ZONES, BETA_ZONE: ZONES, BETA_REGION: ["east", "west"], HOST: self.nodes}

        def term():
            return {"matchExpressions": dice.several(lambda: dice.expression(vocabulary, ("In",) * 4 + ("Exists",)))}

        affinity = dice.maybe(0.7, nodeAffinity={"required": {"nodeSelectorTerms": dice.several(term)}})
        return dice.maybe(0.3, **{ZONE: zones, BETA_ZONE: zones}), {"source": source, **affinity}

    def unbound_claim(self, name, namespace):
        dice = self.dice
        classes = {
            "local": 8,
            "anywhere": 3,
            "zonal": 4,
            "tracked": 5,
            "ebs": 1,
            "portworx": 1,
            "immediate": 1,
            "gone": 0.5,
        }
        (storage_class,) = dice.choices(list(classes), list(classes.values()))
        spec = dice.maybe(0.08, selector={"matchLabels": {"speed": "fast"}}, volumeMode="Block")
        claim = self.claim(name, namespace, storage_class, [ONCE if dice.chance(0.9) else MANY], **spec)
        if dice.chance(0.08):
            claim["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": dice.choice(self.nodes)}
        if dice.chance(0.08):
            self.add_free_disk(claimRef={"kind": "PersistentVolumeClaim", "namespace": namespace, "name": name})
        return claim

    def claim(self, name, namespace, storage_class, modes, **spec):
        size = {"requests": {"storage": self.dice.choice(["1Gi", "3Gi", "5Gi", "12Gi"])}}
        spec |= {"storageClassName": storage_class, "accessModes": modes, "resources": size}
        return manifest("PersistentVolumeClaim", name, namespace, spec=spec)
