"""Seeded random clusters, judged by both Berth and the real kube-scheduler."""
