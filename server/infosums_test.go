package server

import (
	"reflect"
	"testing"
)

func TestInfoOfMastersCombines(t *testing.T) {
	var first, second, want string
	for _, line := range [][4]string{
		{"# Server"},
		{"hz:", "10", "20", "10"},
		{"# Memory"},
		{"used_memory:", "1000", "2072", "3072"},
		{"used_memory_human:", "1000B", "2.02K", "3.00K"},
		{"maxmemory:", "100", "0", "0"},
		{"maxmemory_policy:", "noeviction", "allkeys-lru", "allkeys-lru"},
		{"mem_fragmentation_ratio:", "1.10", "2.50", "2.50"},
		{"used_memory_peak_perc:", "90.00%", "9.00%", "90.00%"},
		{"# Persistence"},
		{"rdb_last_bgsave_status:", "ok", "err", "err"},
		{"rdb_last_save_time:", "200", "100", "100"},
		{"rdb_changes_since_last_save:", "2", "3", "5"},
		{"rdb_current_bgsave_time_sec:", "-1", "-1", "-1"},
		{"aof_enabled:", "1", "0", "0"},
		{"# CPU"},
		{"used_cpu_sys:", "0.250000", "1.500000", "1.750000"},
		{"# Commandstats"},
		{"cmdstat_get:", "calls=1,usec=10,usec_per_call=10.00", "calls=3,usec=10,usec_per_call=3.33", "calls=4,usec=20,usec_per_call=5.00"},
		{"# Latencystats"},
		{"latency_percentiles_usec_get:", "p50=1.003,p99=9.000", "p50=2.007,p99=3.000", "p50=2.007,p99=9.000"},
	} {
		first, second, want = first+line[0]+line[1]+"\r\n", second+line[0]+line[2]+"\r\n", want+line[0]+line[3]+"\r\n"
	}
	if got := addInfo(parseInfo(first), parseInfo(second)); !reflect.DeepEqual(got, parseInfo(want)) {
		t.Errorf("got  %v\nwant %v", got, parseInfo(want))
	}
}
