package value

import (
	"math"
	"sort"
	"strconv"
	"strings"
)

// Score is that of a sorted set's element.
func (c Collection) Score(i int) float64 {
	score, _ := strconv.ParseFloat(string(c.Value(i).Bytes()), 64)
	return score
}

// Below counts the elements whose scores are less than the given one, or with orEqual no more.
func (c Collection) Below(score float64, orEqual bool) int {
	return sort.Search(c.Len(), func(i int) bool { at := c.Score(i); return at > score || at == score && !orEqual })
}

// SpellScore writes a score as Redis does: with the fewest digits from version 7.2 on, and with 17 before.
func SpellScore(score float64, fewest bool) string {
	const largestInteger = 1 << 62
	switch {
	case math.IsInf(score, 1):
		return "inf"
	case math.IsInf(score, -1):
		return "-inf"
	case !fewest:
		return strconv.FormatFloat(score, 'g', 17, 64)
	case score == math.Trunc(score) && math.Abs(score) <= largestInteger:
		return strconv.FormatInt(int64(score), 10)
	}
	mantissa, power, _ := strings.Cut(strconv.FormatFloat(score, 'e', -1, 64), "e")
	exponent, _ := strconv.Atoi(power)
	digits := len(strings.Trim(strings.Replace(mantissa, ".", "", 1), "-"))
	size, decimals := max(exponent, -exponent), digits-1-exponent
	if decimals <= 0 && size < digits+7 || decimals > 0 && (decimals < 7 || size < 4) {
		return strconv.FormatFloat(score, 'f', -1, 64)
	}
	return mantissa + "e" + power[:1] + strconv.Itoa(size)
}
