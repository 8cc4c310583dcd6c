package resource

import (
	"testing"
	"testing/fstest"
)

const (
	mountV2 = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
	mountV1 = "31 24 0:27 /docker/a\\134x2db /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n" +
		"32 24 0:28 /docker/a\\134x2db /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n" +
		"33 24 0:29 /docker/a\\134x2db /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n" +
		"34 24 0:30 / /sys/fs/cgroup/unified ro - cgroup2 cgroup2 rw\n"
	groupsV1 = "4:cpuset:/docker/a\\x2db\n3:cpu,cpuacct:/docker/a\\x2db\n2:memory:/docker/a\\x2db\n0::/\n"
)

func machine(groups, mounts string, files map[string]string) fstest.MapFS {
	root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(groups)}, "proc/self/mountinfo": {Data: []byte(mounts)}}
	for name, content := range files {
		root["sys/fs/cgroup/"+name] = &fstest.MapFile{Data: []byte(content + "\n")}
	}
	return root
}

func TestLimitsAreTheTightestOnTheWayUp(t *testing.T) {
	for name, test := range map[string]struct {
		groups, mounts string
		files          map[string]string
		want           Limits
	}{
		"no control groups": {},
		"v2 pod":            {"0::/\n", mountV2, map[string]string{"memory.max": "536870912", "memory.high": "max", "cpu.max": "25000 100000"}, Limits{512 << 20, 0.25}},
		"v2 unlimited":      {"0::/\n", mountV2, map[string]string{"memory.max": "max", "cpu.max": "max 100000"}, Limits{}},
		"v2 unit in a slice": {"0::/a.slice/b:c.service\n", mountV2, map[string]string{
			"a.slice/memory.max": "3000", "a.slice/b:c.service/memory.max": "4000", "a.slice/b:c.service/memory.high": "2000",
			"a.slice/cpu.max": "150000 100000", "a.slice/b:c.service/cpu.max": "20000 10000", "other.slice/memory.max": "1",
		}, Limits{2000, 1.5}},
		"v2 outside its namespace": {"0::/../other\n", mountV2, map[string]string{"memory.max": "1000"}, Limits{}},
		"v1 container": {groupsV1, mountV1, map[string]string{
			"memory/memory.limit_in_bytes": "4096", "cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000",
		}, Limits{4096, 0.5}},
		"v1 unlimited": {groupsV1, mountV1, map[string]string{
			"memory/memory.limit_in_bytes": "9223372036854771712", "cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100000",
		}, Limits{}},
		"v1 hidden ancestor": {groupsV1, mountV1, map[string]string{
			"memory/memory.limit_in_bytes": "9223372036854771712", "memory/memory.stat": "rss 1\nhierarchical_memory_limit 8192\ntotal_rss 1",
		}, Limits{Memory: 8192}},
		"v1 mount of another group": {"2:memory:/docker/a\\x2dbc\n", mountV1, map[string]string{"memory/memory.limit_in_bytes": "4096"}, Limits{}},
	} {
		if got := read(machine(test.groups, test.mounts, test.files)); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(groupsV1, mountV1, "4096")
	f.Add("0::/\n", mountV2, "1 0")
	f.Fuzz(func(t *testing.T, groups, mounts, value string) {
		files := map[string]string{"memory.max": value, "cpu.max": value, "memory/memory.stat": value}
		if got := read(machine(groups, mounts, files)); got.Memory < 0 || !(got.CPU >= 0 && got.CPU < unlimited*2) {
			t.Fatalf("got %+v", got)
		}
	})
}
