package tiers

import (
	"encoding/binary"

	"tiercache/tiers/lease"
)

// What nodes say to each other about computed keys. The rules of messages.go hold here too.

func appendAsk(b []byte, ask *lease.Ask) []byte {
	if b = appendBool(b, ask != nil); ask == nil {
		return b
	}
	b = binary.AppendUvarint(appendBool(appendBool(b, ask.Early), ask.Again), uint64(ask.Insisting))
	b = binary.AppendUvarint(b, uint64(len(ask.Hosts)))
	for _, host := range ask.Hosts {
		b = appendText(b, host)
	}
	return b
}

func (d *decoder) ask() *lease.Ask {
	ask := &lease.Ask{Early: d.bool(), Again: d.bool(), Insisting: d.count()}
	for n := d.count(); n > 0 && !d.bad; n-- {
		ask.Hosts = append(ask.Hosts, string(d.text()))
	}
	d.bad = d.bad || ask.Insisting > len(ask.Hosts)
	return ask
}

func encodeNils(nils *lease.Nils) []byte {
	b := appendText(appendText(appendText([]byte{noteNils}, nils.Key), nils.Fence), nils.Hidden)
	b = binary.AppendUvarint(b, uint64(nils.Holders))
	b = binary.AppendUvarint(appendDuration(appendBool(b, nils.Begins), nils.Due), uint64(len(nils.Counts)))
	for _, c := range nils.Counts {
		b = appendDuration(appendDuration(binary.AppendUvarint(appendText(b, c.Host), uint64(c.N)), c.Life), c.Void)
		b = appendDuration(b, c.Quiet)
	}
	return b
}

func (d *decoder) nils() *lease.Nils {
	nils := &lease.Nils{Key: d.key(), Guard: lease.Guard{Fence: string(d.text()), Hidden: string(d.text())}}
	nils.Holders, nils.Begins, nils.Due = d.count(), d.bool(), d.duration()
	for n := d.count(); n > 0 && !d.bad; n-- {
		nils.Counts = append(nils.Counts, lease.Count{Host: string(d.text()), N: d.count(), Life: d.duration(), Void: d.duration(), Quiet: d.duration()})
	}
	return nils
}

func encodeChange(n *changeNote) []byte {
	b := append(make([]byte, 0, len(n.key)+len(n.value)+80), noteChange)
	b = appendBool(appendBool(append(appendText(b, n.key), byte(n.act)), n.owed), n.replaces)
	b = appendDuration(binary.AppendUvarint(appendText(b, n.set.Host), n.set.Value), n.set.TTL)
	return appendText(appendBool(b, n.set.Discarded), n.value)
}

// change's value aliases the note.
func (d *decoder) change() *changeNote {
	n := &changeNote{key: d.key(), act: Act(d.upTo(byte(ActMayDelete))), owed: d.bool(), replaces: d.bool()}
	n.set = lease.Set{Host: string(d.text()), Value: d.number(), TTL: d.duration(), Discarded: d.bool(), IfAbsent: n.act == ActSetIfAbsent}
	if n.value = d.text(); len(n.value) == 0 {
		n.value = nil
	}
	return n
}
