package tiers

import (
	"encoding/binary"

	"tiercache/internal/fields"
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
		b = fields.AppendText(b, host)
	}
	return b
}

func (d *decoder) ask() *lease.Ask {
	ask := &lease.Ask{Early: d.bool(), Again: d.bool(), Insisting: d.count()}
	for n := d.count(); n > 0 && !d.Bad; n-- {
		ask.Hosts = append(ask.Hosts, string(d.Text()))
	}
	d.Require(ask.Insisting <= len(ask.Hosts))
	return ask
}

func encodeNils(nils *lease.Nils) []byte {
	b := fields.AppendText(fields.AppendText(fields.AppendText([]byte{noteNils}, nils.Key), nils.Fence), nils.Hidden)
	b = binary.AppendUvarint(b, uint64(nils.Holders))
	b = binary.AppendUvarint(appendDuration(appendBool(b, nils.Begins), nils.Due), uint64(len(nils.Counts)))
	for _, c := range nils.Counts {
		b = appendDuration(appendDuration(binary.AppendUvarint(fields.AppendText(b, c.Host), uint64(c.N)), c.Life), c.Void)
		b = appendDuration(b, c.Quiet)
	}
	return b
}

func (d *decoder) nils() *lease.Nils {
	nils := &lease.Nils{Key: d.key(), Guard: lease.Guard{Fence: string(d.Text()), Hidden: string(d.Text())}}
	nils.Holders, nils.Begins, nils.Due = d.count(), d.bool(), d.duration()
	for n := d.count(); n > 0 && !d.Bad; n-- {
		nils.Counts = append(nils.Counts, lease.Count{Host: string(d.Text()), N: d.count(), Life: d.duration(), Void: d.duration(), Quiet: d.duration()})
	}
	return nils
}

func encodeChange(n *changeNote) []byte {
	b := append(make([]byte, 0, len(n.key)+len(n.value)+80), noteChange)
	b = appendBool(appendBool(append(fields.AppendText(b, n.key), byte(n.act)), n.owed), n.replaces)
	b = appendDuration(binary.AppendUvarint(fields.AppendText(b, n.set.Host), n.set.Value), n.set.TTL)
	return fields.AppendText(appendBool(b, n.set.Discarded), n.value)
}

// change's value aliases the note.
func (d *decoder) change() *changeNote {
	n := &changeNote{key: d.key(), act: Act(d.upTo(byte(ActMayDelete))), owed: d.bool(), replaces: d.bool()}
	n.set = lease.Set{Host: string(d.Text()), Value: d.Number(), TTL: d.duration(), Discarded: d.bool(), IfAbsent: n.act == ActSetIfAbsent}
	if n.value = d.Text(); len(n.value) == 0 {
		n.value = nil
	}
	return n
}
