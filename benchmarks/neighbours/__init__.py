"""What one team's workloads, webhooks and broken objects cost the other pods."""
