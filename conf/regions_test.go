package conf

import (
	"strings"
	"testing"
)

const withRegion = "regions: {us: {addrs: ['cache.us:6380']}}\n"

func TestRegionFaultsNameTheirField(t *testing.T) {
	for text, want := range map[string]string{
		"regions: {us: {}}":                                "regions.us.addrs: is required",
		"regions: {us: }":                                  "regions.us",
		"regions: {u s: {addrs: 'a:1'}}":                   "regions.u s: a name may have only",
		"regions: {us: {addrs: cache.us}}":                 "regions.us.addrs[0]: want host:port",
		"regions: {us: {addrs: '127.0.0.1:6380'}}":         "regions.us.addrs: has this node's own address",
		"regions: {us: {addrs: 'a:1', username: eu}}":      "regions.us.password: is required with a username",
		"regions: {us: {addrs: 'a:1', tls: {ca: no.pem}}}": "regions.us.tls: ca:",
		withRegion + withLoader:                            "loaders.p.settle: is required with regions",
		withRegion + withComputed:                          "computed.pages.settle: is required with regions",
	} {
		if _, err := Parse("t.yaml", []byte(text), Overrides{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\n got %v\nwant %s", text, err, want)
		}
	}
	parse(t, withRegion+withLoader+"    settle: 0s\n"+withComputed+"    settle: 2s")
}
