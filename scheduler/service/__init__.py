"""What every long-running command needs: informers, an HTTP server and a process."""
