package conf

import "slices"

// A computed pattern needs it as much as a loader: the application computes from the same SQL replica.
const settleWithRegions = "is required with regions: another region's delete can arrive before this region's database has the commit. " +
	"Set it above that database's worst lag, or to 0s if it has none"

func (c *Config) completeRegion(f *faults, name string) {
	r, path := c.Regions[name], "regions."+name
	f.require(plainName.MatchString(name), path, plainNameRule)
	f.require(len(r.Addrs) > 0, path+".addrs", required)
	f.remoteAddresses(path+".addrs", r.Addrs)
	f.require(!slices.Contains(r.Addrs, c.Listen), path+".addrs", "has this node's own address; list only the other regions")
	f.require(r.Username == "" || r.Password != "", path+".password", "is required with a username")
	c.completeClientTLS(f, path+".tls", r.TLS)
}
