"""The rules that kube-scheduler has too. Each is in one file, with its filter and its score, beside what they share."""
