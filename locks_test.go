package holdfast_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// arrivalLocks has, by package, the types whose mutex an arriving carrier needs.
var arrivalLocks = map[string][]string{
	"gateway":          {"linkTable", "observer", "pendingConns", "renewals", "shares"},
	"internal/cluster": {"Node", "placer"},
	"internal/mailbox": {"Mailbox"},
	"internal/monitor": {"Monitor", "fleet"},
}

// smallMaps are the maps of those types that do not grow with the fleet.
var smallMaps = []string{
	"peers",                 // by gateway
	"consumers", "watchers", // by topic
	"headerless", "recovered", // by edge
	"lookups", "publications", // by route
}

// lastWalks are the functions that run only while no carrier is let in.
var lastWalks = []string{"linkTable.stop", "observer.save", "observer.restore", "Mailbox.Close"}

// A map of the whole fleet must be gone through with package locked, or every
// carrier would wait until that is done.
func TestNothingGoesThroughTheFleetUnderALockThatCarriersNeed(t *testing.T) {
	for dir, owners := range arrivalLocks {
		positions, files := token.NewFileSet(), []*ast.File{}
		paths, _ := filepath.Glob(filepath.Join(dir, "*.go"))
		for _, path := range slices.DeleteFunc(paths, func(p string) bool { return strings.HasSuffix(p, "_test.go") }) {
			file, err := parser.ParseFile(positions, path, nil, 0)
			if err != nil {
				t.Fatal(err)
			}
			files = append(files, file)
		}
		fields := mapFields(files)
		var large []string
		for _, name := range owners {
			if len(fields[name]) == 0 {
				t.Errorf("%s has no type %s with a map, but only %v", dir, name, slices.Sorted(maps.Keys(fields)))
			}
			large = append(large, fields[name]...)
		}
		for _, file := range files {
			for _, field := range walkedFields(file) {
				if slices.Contains(large, field.Name) && !slices.Contains(smallMaps, field.Name) {
					t.Errorf("%s: use locked.All to go through %s", positions.Position(field.Pos()), field.Name)
				}
			}
		}
	}
}

// mapFields returns the names of the maps in each struct type.
func mapFields(files []*ast.File) map[string][]string {
	fields := map[string][]string{}
	for _, file := range files {
		for node := range ast.Preorder(file) {
			spec, ok := node.(*ast.TypeSpec)
			if !ok {
				continue
			}
			if s, ok := spec.Type.(*ast.StructType); ok {
				for _, field := range s.Fields.List {
					if _, ok := field.Type.(*ast.MapType); ok {
						for _, name := range field.Names {
							fields[spec.Name.Name] = append(fields[spec.Name.Name], name.Name)
						}
					}
				}
			}
		}
	}
	return fields
}

// walkedFields returns the fields that a file ranges over or hands to package maps.
func walkedFields(file *ast.File) (fields []*ast.Ident) {
	ast.Inspect(file, func(node ast.Node) bool {
		var walked []ast.Expr
		switch node := node.(type) {
		case *ast.FuncDecl:
			return !slices.Contains(lastWalks, methodName(node))
		case *ast.RangeStmt:
			walked = []ast.Expr{node.X}
		case *ast.CallExpr:
			if strings.HasPrefix(types.ExprString(node.Fun), "maps.") {
				walked = node.Args
			}
		}
		for _, e := range walked {
			if field, ok := e.(*ast.SelectorExpr); ok {
				fields = append(fields, field.Sel)
			}
		}
		return true
	})
	return fields
}

func methodName(f *ast.FuncDecl) string {
	if f.Recv == nil {
		return f.Name.Name
	}
	return strings.TrimPrefix(types.ExprString(f.Recv.List[0].Type), "*") + "." + f.Name.Name
}
