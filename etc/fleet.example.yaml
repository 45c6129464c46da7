# Six hosts in three racks and two zones. docs/formats.rst describes every key.
hosts:
  - host: c1
    racks: [r1]
    inventory: &standard
      VCPU: {total: 32, allocation_ratio: 4.0}
      MEMORY_MB: {total: 131072, reserved: 4096}
      DISK_GB: 2000
    instances:
      - uuid: 6f1d1c52-0d0b-4b53-9c1e-2f7f2a3c9a01
        project_id: shop
        resources: {VCPU: 8, MEMORY_MB: 32768, DISK_GB: 200}
  - {host: c2, racks: [r1], inventory: *standard}
  - host: c3
    racks: [r2]
    inventory: *standard
    instances:
      - uuid: 6f1d1c52-0d0b-4b53-9c1e-2f7f2a3c9a02
        project_id: shop
        resources: {VCPU: 2, MEMORY_MB: 4096, DISK_GB: 20}
  - {host: c4, racks: [r2], inventory: *standard, traits: [STORAGE_DISK_SSD]}
  - {host: c5, racks: [r3], inventory: *standard}
  - host: gpu1
    racks: [r3]
    inventory: {VCPU: 16, MEMORY_MB: 65536, DISK_GB: 1000, CUSTOM_GPU: 4}

aggregates:
  - {name: east, hosts: [c1, c2, c3, c4], metadata: {availability_zone: east}}
  - {name: west, hosts: [c5, gpu1], metadata: {availability_zone: west}}
