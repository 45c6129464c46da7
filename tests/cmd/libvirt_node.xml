<!-- A machine for libvirt's test driver, which gives such a file no NUMA cells. -->
<node>
  <cpu><nodes>1</nodes><sockets>1</sockets><cores>8</cores><threads>2</threads><active>16</active></cpu>
  <memory>67108864</memory>

  <domain type="test">
    <name>trainer</name><uuid>00000000-0000-4000-8000-000000000001</uuid>
    <memory unit="GiB">8</memory><currentMemory unit="GiB">2</currentMemory><vcpu current="4">8</vcpu>
    <os><type>hvm</type></os>
    <devices>
      <disk type="file" device="disk"><source file="/var/lib/images/a.img"/><target dev="vda"/></disk>
      <disk type="file" device="disk"><source file="/mnt/nfs/b.img"/><target dev="vdb"/></disk>
      <disk type="file" device="cdrom"><source file="/var/lib/images/c.iso"/><target dev="hdc"/></disk>
      <hostdev mode="subsystem" type="pci">
        <source><address domain="0x0000" bus="0x3b" slot="0x00" function="0x0"/></source>
      </hostdev>
      <interface type="hostdev">
        <source><address type="pci" domain="0x0000" bus="0x5e" slot="0x02" function="0x1"/></source>
      </interface>
    </devices>
  </domain>
  <domain type="test" xmlns:test="http://libvirt.org/schemas/domain/test/1.0">
    <name>stopped</name><uuid>00000000-0000-4000-8000-000000000002</uuid>
    <memory unit="GiB">1</memory><vcpu>1</vcpu><os><type>hvm</type></os><test:runstate>5</test:runstate>
    <devices>
      <hostdev mode="subsystem" type="mdev" model="vfio-pci">
        <source><address uuid="aaaaaaaa-0000-4000-8000-000000000001"/></source>
      </hostdev>
    </devices>
  </domain>

  <device>
    <name>pci_0000_03_00_0</name>
    <capability type="pci">
      <class>0x030000</class><domain>0</domain><bus>3</bus><slot>0</slot><function>0</function>
      <vendor id="0x1a03"/><product id="0x2000">ASPEED Graphics Family</product><numa node="0"/>
    </capability>
  </device>
  <device>
    <name>pci_0000_3b_00_0</name>
    <capability type="pci">
      <class>0x030200</class><domain>0</domain><bus>59</bus><slot>0</slot><function>0</function>
      <vendor id="0x10de"/><product id="0x20b0">GA100 [A100 SXM4 40GB]</product><numa node="0"/>
    </capability>
  </device>
  <device>
    <name>pci_0000_3c_00_0</name>
    <capability type="pci">
      <class>0x030200</class><domain>0</domain><bus>60</bus><slot>0</slot><function>0</function>
      <vendor id="0x10de"/><product id="0x20b0">GA100 [A100 SXM4 40GB]</product><numa node="0"/>
    </capability>
  </device>
  <device>
    <name>pci_0000_3d_00_0</name>
    <capability type="pci">
      <class>0x030200</class><domain>0</domain><bus>61</bus><slot>0</slot><function>0</function>
      <vendor id="0x10de"/><product id="0x1eb8">TU104GL [Tesla T4]</product><numa node="0"/>
    </capability>
  </device>
  <device>
    <name>pci_0000_5e_00_0</name>
    <capability type="pci">
      <class>0x020000</class><domain>0</domain><bus>94</bus><slot>0</slot><function>0</function>
      <vendor id="0x8086"/><product id="0x1572">X710</product><numa node="0"/>
    </capability>
  </device>
  <device>
    <name>pci_0000_5e_00_1</name>
    <capability type="pci">
      <class>0x020000</class><domain>0</domain><bus>94</bus><slot>0</slot><function>1</function>
      <vendor id="0x8086"/><product id="0x1572">X710</product><numa node="0"/>
    </capability>
  </device>
  <device>
    <name>pci_0000_5e_02_0</name>
    <capability type="pci">
      <class>0x020000</class><domain>0</domain><bus>94</bus><slot>2</slot><function>0</function>
      <vendor id="0x8086"/><product id="0x154c">Virtual Function</product><numa node="0"/>
      <capability type="phys_function"><address domain="0x0000" bus="0x5e" slot="0x00" function="0x0"/></capability>
    </capability>
  </device>
  <device>
    <name>pci_0000_5e_02_1</name>
    <capability type="pci">
      <class>0x020000</class><domain>0</domain><bus>94</bus><slot>2</slot><function>1</function>
      <vendor id="0x8086"/><product id="0x154c">Virtual Function</product><numa node="0"/>
      <capability type="phys_function"><address domain="0x0000" bus="0x5e" slot="0x00" function="0x0"/></capability>
    </capability>
  </device>
  <device>
    <name>mdev_aaaaaaaa_0000_4000_8000_000000000001_0000_3d_00_0</name><parent>pci_0000_3d_00_0</parent>
    <capability type="mdev"><type id="nvidia-230"/><iommuGroup number="1"/></capability>
  </device>
  <device>
    <name>mdev_aaaaaaaa_0000_4000_8000_000000000002_0000_3d_00_0</name><parent>pci_0000_3d_00_0</parent>
    <capability type="mdev"><type id="nvidia-230"/><iommuGroup number="2"/></capability>
  </device>
</node>
