# The seed `unwind/go`: the least that passes for a stripped program of Go 1.20, with one inlined call.
#   cc -nostdlib -static -s -Wl,-n,-zmax-page-size=16,--build-id=none go.s -o seeds/unwind/go
        .globl _start
_start:
first:  cmp 16(%r14), %rsp
        call switch
        ret
switch: cmp 16(%r14), %rsp
        ret
clone:  mov $56, %eax
        syscall
        ret
end:

        .section .gopclntab, "a"
table:  .long 0xfffffff1
        .byte 0, 0, 1, 8
        .quad 3, 1, 0, names - table, units - table, files - table, values - table, functions - table
names:  .asciz "main.first"
name1:  .asciz "runtime.mcall"
name2:  .asciz "runtime.clone"
name3:  .asciz "main.inlined"
units:  .long 0
files:  .asciz "main.go"
values: .byte 0
zero:   .byte 2, 32, 0
inline: .byte 0, 4, 2, 5, 1, 1, 0

.macro function start, name, flags
        .long \start - _start, \name - names, 0, 0, zero - values, zero - values, zero - values, 3, 0, 1
        .byte 0, \flags, 0, 4
        .long 0, 0, inline - values, -1, -1, -1, 0
.endm
functions:
        .long 0, 1f - functions, switch - _start, 2f - functions, clone - _start, 3f - functions, end - _start
1:      function first, names, 0
2:      function switch, name1, 2
3:      function clone, name2, 2
tree:   .long 0, name3 - names, 0, 1

        .data
        .balign 8
        .quad table
        .skip 21 * 8
        .quad _start
        .skip 17 * 8
        .quad tree
