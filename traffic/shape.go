package traffic

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A shape is a key's name in parts, with a parameter for each word that looks like an id.
type shape []part

type part struct {
	kind kind
	// text is a literal's, or the value that an id has in every key so far.
	text string
	// An id's values are within these.
	alphabet          alphabet
	shortest, longest int
}

type kind uint8

const (
	literal kind = iota
	id           // a word with a digit, or a long one
	uuid
	digest  // as many hex digits as MD5, SHA-1 or SHA-256 has
	segment // any text up to a colon or a slash
	path    // any text up to a colon
	rest    // any bytes, to the end
)

// Each alphabet includes those before it.
type alphabet uint8

const (
	integer alphabet = iota
	digits
	alphanumeric
)

const (
	mostParts = 96
	longID    = 16 // an id of this length is random, so its length is no accident
	longWord  = 32 // and so is a word, even with no digit
	// unwritable is what a pattern cannot have as literal text: it would be a parameter, a ${reference} or a glob.
	unwritable = "<>$*"
)

var (
	djangoVersion = regexp.MustCompile(`^:\d+:`)
	// djangoPages is the prefix of Django's cache_page, which has two keys for a page and sets both after a miss of either.
	// The traffic cannot tell the second from a session that the same requests save, so they are known by name.
	djangoPages = regexp.MustCompile(`^[^:]*:\d+:views\.decorators\.cache\.`)
	uuidSyntax  = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
)

const (
	digitChars  = "0123456789"
	hexChars    = digitChars + "abcdef"
	letterChars = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

func only(text, chars string) bool { return strings.Trim(text, chars) == "" }

func isDelimiter(r rune) bool {
	return r < utf8.RuneSelf && !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(unwritable, r)
}

func isBinary(r rune) bool { return r == utf8.RuneError || !unicode.IsPrint(r) }

func canSpell(text string) bool {
	return !strings.ContainsAny(text, unwritable) && !strings.ContainsFunc(text, isBinary)
}

// upTo is the length of text before the first character that ends it.
func upTo(text string, ends func(rune) bool) int {
	if n := strings.IndexFunc(text, ends); n >= 0 {
		return n
	}
	return len(text)
}

func shapeOf(name string) (s shape) {
	binary := upTo(name, isBinary)
	text := name
	if binary < len(name) { // the printable bytes before it may be part of the same id
		text = name[:strings.LastIndexByte(name[:binary], ':')+1]
	}
	text = cmp.Or(djangoPages.FindString(text), text)
	hasRest := len(text) < len(name)
	if version := djangoVersion.FindString(text); version != "" {
		s, text = shape{{text: version}}, text[len(version):]
	}
	for text != "" {
		if len(s) >= mostParts && s[len(s)-1].kind == literal {
			return append(s, part{kind: rest})
		}
		var n int
		s, n = s.withNext(text)
		text = text[n:]
	}
	if hasRest {
		s = append(s, part{kind: rest})
	}
	return s
}

// withNext adds the delimiter or the word that text begins with, and returns its length.
func (s shape) withNext(text string) (_ shape, n int) {
	word := text[:upTo(text, isDelimiter)]
	stem := strings.TrimRight(word, digitChars)
	switch n := len(word); {
	case n == 0:
		return append(s, part{text: text[:1]}), 1
	case strings.ContainsAny(word, unwritable):
		return append(s, part{kind: segment}), upTo(text, func(r rune) bool { return r == ':' || r == '/' })
	case n == 8 && uuidSyntax.MatchString(text) && upTo(text[36:], isDelimiter) == 0:
		return append(s, part{kind: uuid}), 36
	case (n == 32 || n == 40 || n == 64) && only(word, hexChars):
		return append(s, part{kind: digest, longest: n}), n
	case !only(word, letterChars+digitChars), only(word, letterChars) && n < longWord:
		return append(s, part{text: word}), n
	case stem != "" && n < longID && only(stem, letterChars): // as in user7
		return append(s, part{text: stem}, idPart(word[len(stem):])), n
	default:
		return append(s, idPart(word)), n
	}
}

func idPart(word string) part {
	p := part{kind: id, text: word, shortest: len(word), longest: len(word)}
	if !only(word, digitChars) {
		p.alphabet = alphanumeric
	} else if len(word) > 18 || len(word) > 1 && word[0] == '0' {
		p.alphabet = digits
	}
	return p
}

// signature is equal for shapes that differ only in their ids' values.
func (s shape) signature() string {
	var b []byte
	for _, p := range s {
		switch p.kind {
		case literal:
			b = append(b, p.text...)
		case digest:
			b = append(b, byte(p.kind), byte(p.longest))
		default:
			b = append(b, byte(p.kind))
		}
	}
	return string(b)
}

// widen has s cover another shape of the same signature.
func (s shape) widen(other shape) {
	others := slices.DeleteFunc(slices.Clone(other), func(p part) bool { return p.kind != id })
	for i := range s {
		if p := &s[i]; p.kind == id {
			q := others[0]
			others = others[1:]
			p.alphabet, p.shortest, p.longest = max(p.alphabet, q.alphabet), min(p.shortest, q.shortest), max(p.longest, q.longest)
			if p.text != q.text {
				p.text = ""
			}
		}
	}
}

func (s shape) has(k kind) bool {
	return slices.ContainsFunc(s, func(p part) bool { return p.kind == k })
}

// listing is a shape as the configuration has it.
type listing struct {
	key string
	// regexes narrow the text parameters, by name and in order.
	regexes [][2]string
}

func (s shape) listing() (l listing) {
	last := len(s) - 1
	for last >= 0 && s[last].kind == literal {
		last--
	}
	names := map[string]int{}
	for i, p := range s {
		// A version, as in api:v2: or after Django's KEY_PREFIX, is the same in every key and is followed by their ids.
		isVersion := p.kind == id && i < last && (p.text == "1" || p.text != "" && i > 0 && s[i-1].text == "v")
		if p.kind == literal || isVersion {
			l.key += p.text
			continue
		}
		name, typ, regex := p.parameter()
		if names[name]++; names[name] > 1 {
			name = fmt.Sprint(name, names[name])
		}
		if l.key += "<" + name + ":" + typ + ">"; regex != "" {
			l.regexes = append(l.regexes, [2]string{name, regex})
		}
	}
	return l
}

// parameter is as narrow as the keys allow, so that it takes in no other kind of key.
func (p part) parameter() (name, typ, regex string) {
	switch {
	case p.kind == uuid:
		return "id", "uuid", ""
	case p.kind == digest:
		return "hash", "text", fmt.Sprintf("[0-9a-f]{%d}", p.longest)
	case p.kind == segment:
		return "name", "text", "[^:/]+"
	case p.kind == path:
		return "path", "text", "[^:]+"
	case p.kind == rest:
		return "rest", "text", ""
	case p.alphabet == integer:
		return "id", "int", ""
	case p.alphabet == digits:
		return "id", "text", "[0-9]+"
	case p.shortest >= longID:
		return "id", "text", fmt.Sprintf("[0-9A-Za-z]{%d,}", longID)
	}
	return "id", "text", "[0-9A-Za-z]+"
}

// name is the last word before the ids, or else the first after them.
func (s shape) name() string {
	var name string
	for _, p := range s {
		if p.kind != literal && name != "" {
			break
		}
		if p.kind == literal && len(p.text) > 1 && only(p.text, letterChars) {
			name = p.text
		}
	}
	return cmp.Or(name, "keys")
}
