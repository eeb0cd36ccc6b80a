# The provider sets a host's power to "booting" or "stopping". Whatever drives the power
# controllers sets "running" or "stopped" when that is done.
pools:
  - name: general
    cpu: "32"
    memory: 128Gi
    hourlyPrice: 0.11
    options: {scaledownunneededtime: 30m}
    hosts:
      - {name: r1-01, power: running}
      - {name: r1-02, power: stopped}
      - {name: r1-03, power: stopped}
      - {name: r1-04, power: stopped}
  - name: storage
    cpu: "16"
    memory: 64Gi
    hourlyPrice: 0.08
    hosts:
      - {name: r2-01, power: running, hold: its disks are being rebuilt}
      - {name: r2-02, power: stopped}
