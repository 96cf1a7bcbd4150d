package watch

import (
	"fmt"
	"slices"
	"strings"
)

// Postgres accepts a publication or a replica identity that does not suit a
// table, and then refuses the application's every UPDATE and DELETE of it. So a
// remedy is one transaction that begins with what it depends on, and is safe
// whichever other remedies have been run. Where none is safe, it gives no SQL.

const (
	// briefly keeps a statement that waits for a table's lock from queueing the application
	// behind it. It gives up before the default deadlock_timeout would pick a victim.
	briefly          = "BEGIN; SET LOCAL lock_timeout = '500ms'; "
	publishGenerated = "(publish_generated_columns = stored)"
)

// script is the statements of a remedy.
type script []string

// String makes them one transaction, since psql carries on after a statement that fails.
func (s script) String() string {
	if len(s) == 0 {
		return ""
	}
	text := strings.Join(s, "; ") + ";"
	if len(s) == 1 && !strings.HasPrefix(text, "ALTER TABLE") { // the others lock out no reader or writer
		return text
	}
	return briefly + text + " COMMIT;"
}

// postgresPublication is ours, as the catalog has it.
type postgresPublication struct {
	exists bool
	// complete says that it has every kind of change.
	complete bool
	// generated says that it has the stored generated columns.
	generated bool
}

// writeRules is what decides whether a published table can be updated. Generated
// columns count from Postgres 18 on, and are not reported before.
type writeRules struct {
	Logged bool `json:"logged"`
	// DefaultIdentity says that the replica identity is the primary key, if there is one.
	DefaultIdentity bool `json:"default_identity"`
	Stored          bool `json:"stored"`
	Virtual         bool `json:"virtual"`
	// Withheld says that our publication leaves out a stored generated column of the replica identity.
	Withheld bool `json:"withheld"`
	// Narrow lists the publications of its updates that leave out columns, other than ours for lack of publishGenerated.
	Narrow []string `json:"narrow"`
}

func (r postgresRelation) identified() bool { return r.Full || len(r.Identity) > 0 }

// whyNotFull is what makes REPLICA IDENTITY FULL unsafe once r is published, or "".
func (r postgresRelation) whyNotFull() string {
	switch {
	case r.Rules.Virtual:
		return r.Name + " has a virtual generated column"
	case len(r.Rules.Narrow) > 0:
		return fmt.Sprintf("publication %s leaves out columns of %s", strings.Join(r.Rules.Narrow, ", "), r.Name)
	}
	return ""
}

// whyNotPublished is what makes it unsafe to publish r, or "".
func (r postgresRelation) whyNotPublished() string {
	switch {
	case r.Kind != "r" || !r.Rules.Logged:
		return r.Name + " is unlogged or foreign, so its changes are not in the WAL"
	case len(r.Identity) > 0 || r.whyNotFull() == "":
		return ""
	}
	return fmt.Sprintf("%s needs a primary key as its replica identity, since %s", r.Name, r.whyNotFull())
}

// refusesWrites reports whether our publication already makes the application's updates of r fail.
func (r postgresRelation) refusesWrites() bool {
	return r.Published && (!r.identified() || r.Full && r.whyNotFull() != "" || r.Rules.Withheld)
}

// restoreWrites gives the remedy for relations of which refusesWrites holds.
func (p postgresPublication) restoreWrites(relations []postgresRelation) string {
	var w publishing
	for _, r := range relations {
		if why := r.whyNotPublished(); why != "" {
			return "take the table out of the publication for now: " + why
		}
		w.relations = append(w.relations, r)
	}
	return w.remedy(p, p.admitGenerated(relations))
}

// admitGenerated must come before any of relations is published or made FULL.
func (p postgresPublication) admitGenerated(relations []postgresRelation) script {
	if p.exists && !p.generated && hasStored(relations) {
		return script{fmt.Sprintf("ALTER PUBLICATION %s SET %s", publication, publishGenerated)}
	}
	return nil
}

func hasStored(relations []postgresRelation) bool {
	return slices.ContainsFunc(relations, func(r postgresRelation) bool { return r.Rules.Stored })
}

// makeFull gives the remedy for relations whose replica identity is not enough.
func (p postgresPublication) makeFull(relations []postgresRelation) string {
	for _, r := range relations {
		if why := r.whyNotFull(); why != "" {
			return "have watch name only columns of a primary key that is the replica identity: with a full one Postgres refuses updates, since " + why
		}
	}
	return p.fullIdentity(relations).String()
}

// fullIdentity is for relations against which whyNotFull has nothing.
func (p postgresPublication) fullIdentity(relations []postgresRelation) script {
	statements := p.admitGenerated(relations)
	for _, r := range relations {
		statements = append(statements, fmt.Sprintf("ALTER TABLE %s REPLICA IDENTITY FULL", r.Name))
	}
	return statements
}

// publishing is the work of publishing some tables.
type publishing struct {
	names     []string
	relations []postgresRelation // all that hold rows and will be published
	obstacles []string
}

// add takes the relations of one table, the table first, for which wanted holds.
func (w *publishing) add(table []postgresRelation, wanted func(postgresRelation) bool) {
	var names []string
	all := true
	for _, r := range table {
		if r.Kind == "p" || !wanted(r) {
			continue
		}
		if why := r.whyNotPublished(); why != "" {
			w.obstacles, all = append(w.obstacles, why), false
			continue
		}
		w.relations = append(w.relations, r)
		if len(table) > 1 && table[0].Kind != "p" {
			r.Name = "ONLY " + r.Name // or the tables that inherit from it would come too
		}
		names = append(names, r.Name)
	}
	// Publishing a partitioned table covers later partitions too, but they inherit no replica identity other than a primary key.
	if root := table[0]; root.Kind == "p" && root.Rules.DefaultIdentity && len(root.Identity) > 0 && all {
		names = []string{root.Name}
	}
	for _, name := range names {
		if !slices.Contains(w.names, name) {
			w.names = append(w.names, name)
		}
	}
}

// remedy puts what the tables need before statements, which publish them.
func (w *publishing) remedy(p postgresPublication, statements script) string {
	unidentified := slices.DeleteFunc(slices.Clone(w.relations), postgresRelation.identified)
	text := append(p.fullIdentity(unidentified), statements...).String()
	if len(w.obstacles) > 0 {
		text += " -- cannot be published: " + strings.Join(w.obstacles, "; ")
	}
	return strings.TrimSpace(text)
}

// create makes the publication anew. Adding kinds of change to one that exists could harm its other tables.
func (p postgresPublication) create(tables [][]postgresRelation) string {
	var w publishing
	for _, table := range tables {
		w.add(table, func(postgresRelation) bool { return true })
	}
	var statements script
	if p.exists {
		statements = script{"DROP PUBLICATION " + publication}
	}
	create := "CREATE PUBLICATION " + publication
	if len(w.names) > 0 {
		create += " FOR TABLE " + strings.Join(w.names, ", ")
	}
	if hasStored(w.relations) {
		create += " WITH " + publishGenerated
	}
	return w.remedy(p, append(statements, create))
}

// addMissing publishes what is not published of table.
func (p postgresPublication) addMissing(table []postgresRelation) string {
	var w publishing
	w.add(table, func(r postgresRelation) bool { return !r.Published })
	if len(w.relations) == 0 {
		return w.remedy(p, nil)
	}
	return w.remedy(p, append(p.admitGenerated(w.relations), fmt.Sprintf("ALTER PUBLICATION %s ADD TABLE %s", publication, strings.Join(w.names, ", "))))
}

// unfilter publishes anew the members of table that have a row filter, which also drops their column lists.
func (p postgresPublication) unfilter(table []postgresRelation, filtered []string) string {
	alter, tables := "ALTER PUBLICATION "+publication, " TABLE ONLY "+strings.Join(filtered, ", ONLY ")
	return append(p.admitGenerated(table), alter+" DROP"+tables, alter+" ADD"+tables).String()
}
