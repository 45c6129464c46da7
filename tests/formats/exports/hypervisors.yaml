- Host IP: 192.0.2.1
  Hypervisor Hostname: cmp1.example.org
  Hypervisor Type: QEMU
  ID: 00000000-0000-4000-8000-000000000001
  Memory MB: 257578
  Memory MB Used: 25088
  State: up
  vCPUs: 64
  vCPUs Used: 12
- Host IP: 192.0.2.2
  Hypervisor Hostname: cmp2.example.org
  Hypervisor Type: QEMU
  ID: 00000000-0000-4000-8000-000000000002
  Memory MB: 515623
  Memory MB Used: 512
  State: down
  vCPUs: 96
  vCPUs Used: 0
