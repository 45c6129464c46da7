# Two hosts with NUMA cells, huge pages and GPUs. docs/hardware.rst describes every key.
hosts:
  - &gpu_host
    host: g1
    inventory:
      VCPU: {total: 8, allocation_ratio: 4.0}
      PCPU: 8
      MEMORY_MB: 65536
    numa:
      - id: 0
        socket: 0
        memory_mb: 32768
        shared_cpus: 0-1,8-9
        dedicated_cpus: 2-3,10-11
        cores: [[0, 8], [1, 9], [2, 10], [3, 11]]
        huge_pages: {1G: 16}
      - id: 1
        socket: 1
        memory_mb: 32768
        shared_cpus: 4-5,12-13
        dedicated_cpus: 6-7,14-15
        cores: [[4, 12], [5, 13], [6, 14], [7, 15]]
        huge_pages: {1G: 16}
    devices:
      - {address: "0000:3b:00.0", type: GPU, model: A100, numa: 0, slots: 1000}
      - {address: "0000:af:00.0", type: GPU, model: A100, numa: 1, slots: 1000}
  - <<: *gpu_host
    host: g2
