package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/types"
	"slices"
	"strings"
)

// function is an assembly function being written. Operands come in Go's order: the destination last.
type function struct {
	isa
	data    *pool
	offsets map[string]int // of the arguments
	frame   int            // their size

	prologue, body strings.Builder
	labels         int
	vectorsUsed    int            // from the first register up
	held           map[string]vec // constants, from the last register down
	pointersUsed   int
	tail           bool // the code being written handles what is short of a vector
}

var sizes = map[string]int{"View": 24, "[]float32": 24, "[]Query": 24, "int": 8, "*Strip": 8, "float32": 4, "uint32": 4, "device.Update": 32}

func newFunction(set isa, signature string, data *pool) (*function, error) {
	parsed, err := parser.ParseExpr("func" + signature)
	if err != nil {
		return nil, err
	}
	f := &function{isa: set, data: data, offsets: map[string]int{}, held: map[string]vec{}}
	declared := parsed.(*ast.FuncType)
	for _, field := range declared.Params.List {
		for _, name := range field.Names {
			f.offsets[name.Name] = f.frame
			f.frame += sizes[types.ExprString(field.Type)]
		}
	}
	if declared.Results != nil {
		f.offsets["ret"] = (f.frame + 7) &^ 7
		f.frame = f.offsets["ret"] + sizes["float32"]
	}
	return f, nil
}

func (f *function) text() string {
	return f.prologue.String() + f.body.String() + "\tVZEROUPPER\n\tRET\n"
}

// fields are the offsets of the parts of an argument.
var fields = map[string]int{
	"Data": 0, "Stride": 8, "Type": 16, "base": 0, "len": 8,
	"Rate": 0, "Decay": 4, "GradScale": 8, "Beta1": 12, "Beta2": 16, "Epsilon": 20, "Debias1": 24, "Debias2": 28,
}

// arg addresses an argument, or a part of one such as dst_Stride.
func (f *function) arg(name string) string {
	whole, part, _ := strings.Cut(name, "_")
	return fmt.Sprintf("%s+%d(FP)", name, f.offsets[whole]+fields[part])
}

// op emits an instruction. An int is an immediate.
func (f *function) op(name string, operands ...any) {
	texts := make([]string, len(operands))
	for i, o := range operands {
		texts[i] = fmt.Sprint(o)
		if _, immediate := o.(int); immediate {
			texts[i] = "$" + texts[i]
		}
	}
	fmt.Fprintf(&f.body, "\t%s %s\n", name, strings.Join(texts, ", "))
}

func (f *function) label(hint string) string {
	f.labels++
	return fmt.Sprint(hint, f.labels)
}

func (f *function) mark(label string) { fmt.Fprintf(&f.body, "%s:\n", label) }

// repeat runs body as many times as the register counter says, which may be none.
func (f *function) repeat(counter string, body func()) {
	again, done := f.label("again"), f.label("done")
	f.op("TESTQ", counter, counter)
	f.op("JLE", done)
	f.mark(again)
	body()
	f.op("DECQ", counter)
	f.op("JNZ", again)
	f.mark(done)
}

// element is the type of a matrix, as its size in bytes.
type element int

const (
	f32  element = 4
	bf16 element = 2
)

// byType emits body for each type, and a branch on the device.Type at an address.
func (f *function) byType(address string, body func(element)) {
	narrow, done := f.label("bf16_"), f.label("done")
	vectors, pointers := f.vectorsUsed, f.pointersUsed
	f.op("CMPB", address, 0)
	f.op("JNE", narrow)
	body(f32)
	f.op("JMP", done)
	f.mark(narrow)
	f.vectorsUsed, f.pointersUsed = vectors, pointers
	body(bf16)
	f.mark(done)
	f.vectorsUsed, f.pointersUsed = vectors, pointers
}

// vec is a vector register.
type vec struct {
	width byte // X, Y or Z
	index int
}

func (v vec) String() string { return fmt.Sprintf("%c%d", v.width, v.index) }

func (v vec) as(width byte) vec { return vec{width, v.index} }

func (f *function) register(index int) vec {
	if f.wide {
		return vec{'Z', index}
	}
	return vec{'Y', index}
}

// vec takes a register until the scope ends.
func (f *function) vec() vec {
	if f.vectorsUsed++; f.vectorsUsed+len(f.held) > 2*f.lanes {
		panic("out of vector registers")
	}
	return f.register(f.vectorsUsed - 1)
}

// scope returns a function that gives back the registers taken from now on.
func (f *function) scope() func() {
	used := f.vectorsUsed
	return func() { f.vectorsUsed = used }
}

// pointer takes a general register. AX is for passing use, BX counts rows, CX columns, and DX and R15 bound them.
func (f *function) pointer() string {
	f.pointersUsed++
	return []string{"SI", "DI", "R8", "R9", "R10", "R11"}[f.pointersUsed-1]
}

// constant is an operand whose lanes repeat words. With AVX2's few registers it stays in
// memory, and so can only be an instruction's first operand.
func (f *function) constant(words ...uint32) any {
	address := f.data.add(slices.Repeat(words, f.lanes)[:f.lanes])
	if !f.wide {
		return address
	}
	if _, ok := f.held[address]; !ok {
		f.held[address] = f.register(31 - len(f.held))
		fmt.Fprintf(&f.prologue, "\tVMOVUPS %s, %v\n", address, f.held[address])
	}
	return f.held[address]
}

// pool holds a file's constants.
type pool struct{ vectors [][]uint32 }

func (p *pool) add(vector []uint32) string {
	i := slices.IndexFunc(p.vectors, func(v []uint32) bool { return slices.Equal(v, vector) })
	if i < 0 {
		i, p.vectors = len(p.vectors), append(p.vectors, vector)
	}
	return fmt.Sprintf("constants<>+%d(SB)", 4*i*len(vector))
}

func (p *pool) text() string {
	var text strings.Builder
	words := slices.Concat(p.vectors...)
	for i := 0; i < len(words); i += 2 {
		fmt.Fprintf(&text, "DATA constants<>+%d(SB)/8, $0x%08x%08x\n", 4*i, words[i+1], words[i])
	}
	return fmt.Sprintf("\n%sGLOBL constants<>(SB), RODATA|NOPTR, $%d\n", &text, 4*len(words))
}

// The instructions that Go's assembler lacks, as their EVEX prefix field and opcode.
var missing = map[string][2]int{"VDPBF16PS": {2, 0x52}, "VCVTNEPS2BF16": {2, 0x72}, "VCVTNE2PS2BF16": {3, 0x72}}

// encode emits one of them on 512-bit registers. One with a single source takes register 0 for second.
func (f *function) encode(name string, first, second, dst vec) {
	not := func(v vec, bit int) int { return ^v.index >> bit & 1 }
	prefix := 0x62 |
		(not(dst, 3)<<7|not(first, 4)<<6|not(first, 3)<<5|not(dst, 4)<<4|2)<<8 |
		(^second.index&15<<3|4|missing[name][0])<<16 |
		(0x40|not(second, 4)<<3)<<24
	rest := missing[name][1] | (0xc0|dst.index&7<<3|first.index&7)<<8
	fmt.Fprintf(&f.body, "\tLONG $0x%08x; WORD $0x%04x // %s %v, %v, %v\n", prefix, rest, name, first, second, dst)
}
