#!/bin/busybox sh
# Process 1 of the initramfs that vm.ts makes. It boots systemd on a throw-away overlay of the lab's root.
set -e
for module in /modules/*.ko; do busybox insmod "$module"; done
busybox mkdir /lower /writes /new
busybox mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 root /lower
busybox mount -t tmpfs writes /writes
busybox mkdir /writes/upper /writes/work
busybox mount -t overlay -o lowerdir=/lower,upperdir=/writes/upper,workdir=/writes/work root /new

# The kernel's command line gives $lab_address.
busybox ip link set lo up
busybox ip link set eth0 up
busybox ip address add "$lab_address/24" dev eth0
busybox cp /vm-server.py /new/srv/

# Nothing starts by itself but the journal and that server.
cd /new
busybox rm -rf etc/systemd/system/*.wants usr/lib/systemd/system/*.wants usr/lib/systemd/system-generators usr/sbin/policy-rc.d
echo '127.0.0.1 localhost vm' >etc/hosts
echo vm >etc/hostname
busybox cat >etc/systemd/system/lab.service <<EOF
[Unit]
DefaultDependencies=no
Wants=systemd-journald.service
[Service]
ExecStart=/usr/bin/python3 -IS /srv/vm-server.py
StandardOutput=tty
EOF
exec busybox switch_root /new /usr/lib/systemd/systemd --unit=lab.service
