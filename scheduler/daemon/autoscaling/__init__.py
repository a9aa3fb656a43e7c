"""Work beside a node autoscaler, which simulates only kube-scheduler's rules.

`presence` finds the autoscaler. `needs`, with `domains` and `quota_room`, says what to ask of it, and `translation`
and `specs` say that in a placeholder pod. `asking` and `placeholders` keep those pods up to date. `new_nodes` holds
the nodes that join for a gang, and `keeping` stops the autoscaler from removing a node that must stay.
"""
