#!/bin/sh
# Makes a minimal Debian in the current folder: disk, kernel, initrd, and the key that logs in as root.
set -eu
PATH="$PATH:/usr/sbin"

# dropbear, since OpenSSH's server would bring the /bin/kill that a minimal host lacks.
machine=systemd-sysv,udev,linux-image-cloud-amd64,dropbear-bin,iproute2
node=containerd,containernetworking-plugins,dnsmasq-base
rm -rf --one-file-system root
mmdebstrap --variant=minbase --include="$machine,$node" bookworm root

rm -f key key.pub
ssh-keygen -q -t ed25519 -N '' -f key
install -D -m 600 key.pub root/root/.ssh/authorized_keys
echo host >root/etc/hostname
echo '127.0.0.1 localhost host' >root/etc/hosts
: >root/etc/resolv.conf

cat >root/etc/systemd/system/login.service <<'END'
[Service]
ExecStartPre=ip link set eth0 up
ExecStartPre=ip address replace 10.0.2.15/24 dev eth0
ExecStart=dropbear -F -R -s -a
Restart=always

[Install]
WantedBy=multi-user.target
END
mkdir -p root/etc/dropbear
chroot root systemctl enable login
chroot root systemctl disable containerd apt-daily.timer apt-daily-upgrade.timer

cp root/boot/vmlinuz-* kernel
cp root/boot/initrd.img-* initrd
mke2fs -q -F -t ext4 -d root disk 4G
rm -rf --one-file-system root
