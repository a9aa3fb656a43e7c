"""Random demands on a node: requests of every form, host ports and images."""

from tests.differential.dice import GPU, IMAGE_MIB

CPU = ["0", "1m", "100m", "250m", "0.3", "500m", "1", "1500m"]
MEMORY = ["0", "64Mi", "100M", "129e6", "256Mi", "0.5Gi", "1Gi", "1234567891"]
IMAGES = [*IMAGE_MIB, "app", "example.com:5000/db", "unheard-of"]
RUNTIME_CLASS = "sandboxed"


def demands(dice):
    """Part of a pod's spec."""
    free_ports = [80, 443, 8080]  # A pod may not clash with itself.

    def container(name):
        found = {"name": name, "image": dice.choice(IMAGES), "resources": resources(dice)}
        if free_ports and dice.chance(0.12):
            port = free_ports.pop(dice.randrange(len(free_ports)))
            address = dice.maybe(0.4, hostIP=dice.choice(["0.0.0.0", "127.0.0.1", "127.0.0.2"]), protocol="UDP")
            found["ports"] = [{"containerPort": port, "hostPort": dice.choice([port, port, port, 0]), **address}]
        return found

    spec = {"containers": [container(f"app-{index}") for index in range(dice.choice([1, 1, 1, 2, 3]))]}
    if dice.chance(0.25):
        spec["initContainers"] = [
            container(f"init-{index}") | dice.maybe(0.5, restartPolicy="Always") for index in range(dice.randint(1, 3))
        ]
    if dice.chance(0.1):
        # Pod-level requests must cover those of the containers.
        for each in spec["containers"] + spec.get("initContainers", []):
            each["resources"] = {"requests": dice.maybe(0.4, cpu="100m", memory="64Mi")}
        spec["resources"] = {"requests": dice.maybe(0.7, cpu=dice.choice(["700m", "3"]), memory="2Gi")}
    return spec | dice.maybe(0.1, runtimeClassName=RUNTIME_CLASS) | dice.maybe(0.04, hostNetwork=True)


def resources(dice):
    if dice.chance(0.15):
        return {}
    requests = dice.maybe(0.8, cpu=dice.choice(CPU), memory=dice.choice(MEMORY))
    if dice.chance(0.05):
        requests |= dice.maybe(0.6, cpu=dice.choice(["4", "7", "40"]), memory=dice.choice(["7Gi", "30Gi"]))
    if dice.chance(0.08):
        requests["ephemeral-storage"] = dice.choice(["1Gi", "15Gi"])
    limits = {GPU: dice.choice(["0", "1", "2"])} if dice.chance(0.06) else {}
    if requests.keys() & {"cpu", "memory"} and dice.chance(0.03):
        limits["hugepages-2Mi"] = "256Mi"
    return {"limits": requests | limits} if dice.chance(0.1) else {"requests": requests, "limits": limits}


def resize_status(dice, spec):
    """The status of a pod whose spec, allocation and actual requests all differ."""

    def status(container):
        def amounts():
            return dice.maybe(0.9, cpu=dice.choice(CPU), memory=dice.choice(MEMORY))

        return {
            "name": container["name"],
            "state": {"running": {}},
            **dice.maybe(0.85, allocatedResources=amounts(), resources={"requests": amounts()}),
        }

    pending = {"type": "PodResizePending", "status": "True", "reason": dice.choice(["Infeasible", "Deferred"])}
    return {
        "containerStatuses": [status(each) for each in spec["containers"]],
        "initContainerStatuses": [status(each) for each in spec.get("initContainers", [])],
        **dice.maybe(0.5, conditions=[pending]),
    }
