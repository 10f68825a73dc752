#!/usr/bin/env bash
# two_hosts.sh PROGRAM [ARGUMENT...]: runs it on two ranks, each in a network namespace and under a host name of its
# own, with only a veth link between them. It needs root and iproute2, and exits with 77 without them.

set -euo pipefail
name=wick$$
folder=$(mktemp -d)
clean_up() {
  for host in 1 2; do ip netns delete "$name-$host" 2>/dev/null || true; done
  rm -rf "$folder"
}
trap clean_up EXIT

if ! { ip netns add "$name-1" && ip netns add "$name-2" && unshare --uts true &&
  ip link add wire netns "$name-1" type veth peer name wire netns "$name-2"; }; then
  echo "Skipped: cannot make network namespaces here."
  exit 77
fi
for host in 1 2; do
  ip -n "$name-$host" address add "192.0.2.$host/24" dev wire
  ip -n "$name-$host" link set wire up
  ip -n "$name-$host" link set lo up
done

# What mpirun calls in place of ssh.
cat >"$folder/enter" <<END
#!/bin/sh
host=\${1##*.}
shift
exec ip netns exec "$name-\$host" unshare --uts sh -c "hostname host\$host; \$*"
END
chmod +x "$folder/enter"

"$folder/enter" 192.0.2.1 mpirun --host 192.0.2.1,192.0.2.2 --mca plm_rsh_agent "$folder/enter" --mca btl tcp,self \
  --bind-to none "${*@Q}"
sent=$(ip netns exec "$name-2" cat /sys/class/net/wire/statistics/tx_bytes)
echo "The second host sent $sent bytes."
((sent > 100000))
