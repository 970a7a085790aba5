# Values for an observer: it changes nothing but its Lease, reads no Secret, and asks for no admin kubeconfig.
readOnly: true

config:
  seeds:
    read_secrets: false
    shoot_access: viewer
  workers:
    # Reading ShootStates would give away every Shoot's keys.
    shoot_state: { mode: "off" }
