"""Objects as people write them: no namespace, no UID, no defaults."""


def obj(kind, name, meta=None, **fields):
    return {"kind": kind, "metadata": {"name": name, **(meta or {})}, **fields}


def pod_spec(resources=None, **spec):
    return {"containers": [{"name": "app", "image": "app", "resources": resources or {}}], **spec}


def pod(name, meta=None, status=None, **spec):
    return obj("Pod", name, meta, spec=pod_spec(**spec), status=status or {})


def workload(kind, name, pods=None, meta=None, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pods or pod_spec()}
    selector = {} if kind in ("Job", "ReplicationController") else {"selector": {"matchLabels": {"app": name}}}
    return obj(kind, name, meta, spec={**selector, "template": template, **spec})


def claim_spec(**spec):
    return {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, **spec}


def owned_by(kind, name, **reference):
    return {"ownerReferences": [{"kind": kind, "name": name, "controller": True, **reference}]}


def of_kind(objects, kind):
    return {each["metadata"]["name"]: each for each in objects if each["kind"] == kind}


def stored(objects):
    return [{**each, "metadata": {**each["metadata"], "resourceVersion": "7"}} for each in objects]
