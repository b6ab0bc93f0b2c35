package sqlstore

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	sluicev1 "github.com/sluice/sluice/proto/sluice/v1"
)

// encodeLabels writes ",key=value,key=value,". No valid key or value has a comma or an equals sign, so a selector is a search for text.
func encodeLabels(set map[string]string) string {
	if len(set) == 0 {
		return ""
	}
	return "," + labels.Set(set).String() + ","
}

func decodeLabels(text string) map[string]string {
	if text == "" {
		return nil
	}
	set := map[string]string{}
	for pair := range strings.SplitSeq(strings.Trim(text, ","), ",") {
		key, value, _ := strings.Cut(pair, "=")
		set[key] = value
	}
	return set
}

// matchLabels returns " AND" a condition on the column for each requirement.
func matchLabels(args *params, column string, requirements []labels.Requirement) string {
	var where strings.Builder
	for _, r := range requirements {
		texts := []string{"," + r.Key() + "="}
		if values := r.ValuesUnsorted(); len(values) > 0 {
			texts = nil
			for _, value := range values {
				texts = append(texts, ","+r.Key()+"="+value+",")
			}
		}
		for i, text := range texts {
			// LIKE would ignore case in SQLite, and take '_' for any character.
			texts[i] = `replace(` + column + `, ` + args.add(text) + `, '') <> ` + column
		}
		where.WriteString(` AND `)
		if slices.Contains([]selection.Operator{selection.NotEquals, selection.NotIn, selection.DoesNotExist}, r.Operator()) {
			where.WriteString(`NOT `)
		}
		where.WriteString(`(` + strings.Join(texts, ` OR `) + `)`)
	}
	return where.String()
}

// requiredLabel returns a "key=value" that every match has, or "".
func requiredLabel(requirements []labels.Requirement) string {
	for _, r := range requirements {
		if value, exact := labels.NewSelector().Add(r).RequiresExactMatch(r.Key()); exact {
			return r.Key() + "=" + value
		}
	}
	return ""
}

// listUnderLabels fills action_labels.
func (tx *queueTx) listUnderLabels(a *sluicev1.Action) {
	for _, key := range slices.Sorted(maps.Keys(a.GetLabels())) {
		tx.writes = append(tx.writes, statement{`INSERT INTO action_labels (label, created_at, action) VALUES ($1, $2, $3)`,
			params{key + "=" + a.GetLabels()[key], stampMicros(a.GetCreateTime()), a.GetId()}})
	}
}
