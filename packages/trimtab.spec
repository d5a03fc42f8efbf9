# The two .rpm files, from what stage.sh has laid out. rpm.sh defines the macros that are not rpm's own.

# The libraries come built, and are private to /opt/trimtab.
%global __os_install_post %{nil}
%global _build_id_links none
%global debug_package %{nil}
%global _binary_payload w3.zstdio

Name: trimtab
Version: %{trimtab_version}
Release: %{trimtab_release}
Summary: Repairs compute jobs while they run: the aggregator, views and analysis
License: MIT
AutoReqProv: no
Requires: trimtab-node = %{version}-%{release}

%description
All of trimtab, for the aggregator's host, login nodes and workstations.

%package node
Summary: Repairs compute jobs while they run: the agent and trimtab run
AutoReqProv: no
Requires: %{python}, glibc >= 2.28, libstdc++, zlib, systemd

%description node
What a compute node needs of trimtab.

%install
cp -al %{staged}/trimtab-node/. %{staged}/trimtab/. %{buildroot}
list() { (cd %{staged}/$1 && find opt usr -type d -path '*trimtab*' -printf '%%%%dir "/%%p"\n' -o ! -type d -printf '"/%%p"\n') > $1.list; }
list trimtab-node
list trimtab

%post node
%(sed s/UNIT/trimtab-agent/ %{scripts}/installed.sh)

%preun node
[ "$1" = 0 ] || exit 0
%(sed s/UNIT/trimtab-agent/ %{scripts}/removing.sh)

%post
%(sed s/UNIT/trimtab-aggregator/ %{scripts}/installed.sh)

%preun
[ "$1" = 0 ] || exit 0
%(sed s/UNIT/trimtab-aggregator/ %{scripts}/removing.sh)

%files node -f trimtab-node.list
%dir /etc/trimtab
%config(noreplace) /etc/trimtab/trimtab.yaml

%files -f trimtab.list
