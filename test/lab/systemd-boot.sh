#!/bin/bash
# Boots systemd as process 1 of a container, on an overlay of the lab's root. Run by systemd.ts, which sets:
# CGROUP (to be made), WORK (an empty folder), ROOT, and OVS_RUNDIR (which becomes /run/openvswitch).
set -eu

if [ $$ != 1 ]; then
  mkdir "$CGROUP"
  echo $$ >"$CGROUP/cgroup.procs"
  exec unshare --pid --fork --kill-child --mount --uts --ipc --cgroup bash "$0"
fi

mount -t tmpfs work "$WORK"
cd "$WORK"
mkdir upper work root
mount -t overlay -o "lowerdir=$ROOT,upperdir=upper,workdir=work" root root
cd root
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup sys/fs/cgroup
mount -t tmpfs -o mode=755 dev dev
cp -a /dev/{null,zero,full,random,urandom,tty} dev/
mkdir dev/pts
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
mount -t tmpfs -o mode=755 run run
mkdir -p run/openvswitch run/lab machine
mount --bind "$OVS_RUNDIR" run/openvswitch
mount --bind /run/lab run/lab
# The unit hides /home, /root and /tmp, so Node.js moves to /opt, with any libraries that it finds beside itself.
node=$(readlink -f "$(command -v node)")
mkdir -p opt/node/{bin,lib}
touch opt/node/bin/node
mount --bind "$node" opt/node/bin/node
[ ! -d "${node%/bin/*}/lib" ] || mount --bind -o ro "${node%/bin/*}/lib" opt/node/lib
ln -sf /opt/node/bin/node usr/bin/node
cp /etc/hosts /etc/resolv.conf etc/
pivot_root . machine
hash -r
umount --lazy /machine

# Nothing but the journal starts by itself: no unit may load a module or set a sysctl of the machine.
rm -rf /{etc,usr/lib}/systemd/system/*.wants /usr/sbin/policy-rc.d
printf '[Unit]\nDefaultDependencies=no\nWants=systemd-journald.service\n' >/etc/systemd/system/lab.target
exec env -i container=lab setpriv --bounding-set=-sys_module,-sys_time,-sys_rawio,-mknod,-syslog,-audit_control,-audit_read \
  /usr/lib/systemd/systemd --unit=lab.target
