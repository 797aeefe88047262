# tools/package gathers the files, and defines the macros that are not set here.
%global debug_package %{nil}
%global _build_id_links none
# Node.js is shipped as it was built.
%global __os_install_post %{nil}
%global _binary_payload w4.gzdio

Name: holdfast
Version: %{holdfast_version}
Release: 1
Summary: Open vSwitch agent for OpenStack Neutron
Group: System/Daemons
License: Apache-2.0 AND MIT AND ISC AND BSD-3-Clause AND Unicode-3.0 AND Zlib
Provides: bundled(nodejs) = %{node_version}
# By file, because the packages of Open vSwitch have their version in their name on some systems.
Requires: /usr/bin/ovs-ofctl /usr/bin/setpriv /usr/bin/logger /usr/bin/kill
Requires(post): /usr/bin/getent /usr/sbin/groupadd
Recommends: iproute iputils
Suggests: logrotate haproxy

%description
A replacement for neutron-openvswitch-agent that reads the same files, and
restarts without losing a packet. Installing it does not start it.

%install
cp -a %{_sourcedir}/root/. %{buildroot}
mkdir -p %{buildroot}/var/log/holdfast

%post -f %{_sourcedir}/post

%preun -f %{_sourcedir}/preun

%postun
if [ -d /run/systemd/system ]; then systemctl daemon-reload; fi

%files
%config(noreplace) /etc/logrotate.d/holdfast
/usr/bin/holdfast
/usr/lib/holdfast
/usr/lib/systemd/system/holdfast.service
/usr/share/bash-completion/completions/holdfast
/usr/share/holdfast
%doc /usr/share/doc/holdfast
%doc /usr/share/man/man1/holdfast.1.gz
%ghost %dir %attr(0750, root, root) /var/log/holdfast

%changelog
* %{today} %{packager} - %{version}-%{release}
- Built from the sources, whose history lists the changes.
