/*
 * The benchmark's one kernel, as PTX that the driver compiles for its GPU:
 *
 *     copy(uint32_t *to, const uint32_t *from, uint64_t words, uint64_t stride, uint64_t spin_ns)
 *
 * sets to[i * stride] = from[i], then stands for computing by running until spin_ns have passed.
 */
#ifndef TOOLS_GPUBUF_BENCH_KERNEL_H
#define TOOLS_GPUBUF_BENCH_KERNEL_H

#define BENCH_KERNEL_PTX                                                                           \
    ".version 6.0\n"                                                                               \
    ".target sm_50\n"                                                                              \
    ".address_size 64\n"                                                                           \
    ".visible .entry copy(.param .u64 p_to, .param .u64 p_from, .param .u64 p_words,\n"            \
    "                     .param .u64 p_stride, .param .u64 p_spin)\n"                             \
    "{\n"                                                                                          \
    "    .reg .pred %done;\n"                                                                      \
    "    .reg .u32 %thread, %threads, %block, %blocks, %word;\n"                                   \
    "    .reg .u64 %to, %from, %words, %stride, %spin, %i, %step, %at, %now, %until;\n"            \
    "    ld.param.u64 %to, [p_to];\n"                                                              \
    "    ld.param.u64 %from, [p_from];\n"                                                          \
    "    ld.param.u64 %words, [p_words];\n"                                                        \
    "    ld.param.u64 %stride, [p_stride];\n"                                                      \
    "    ld.param.u64 %spin, [p_spin];\n"                                                          \
    "    mov.u64 %now, %globaltimer;\n"                                                            \
    "    add.u64 %until, %now, %spin;\n"                                                           \
    "    mov.u32 %thread, %tid.x;\n"                                                               \
    "    mov.u32 %threads, %ntid.x;\n"                                                             \
    "    mov.u32 %block, %ctaid.x;\n"                                                              \
    "    mov.u32 %blocks, %nctaid.x;\n"                                                            \
    "    cvt.u64.u32 %i, %thread;\n"                                                               \
    "    mad.wide.u32 %i, %block, %threads, %i;\n"                                                 \
    "    mul.wide.u32 %step, %blocks, %threads;\n"                                                 \
    "    shl.b64 %stride, %stride, 2;\n"                                                           \
    "next:\n"                                                                                      \
    "    setp.ge.u64 %done, %i, %words;\n"                                                         \
    "    @%done bra spin;\n"                                                                       \
    "    mad.lo.u64 %at, %i, 4, %from;\n"                                                          \
    "    ld.u32 %word, [%at];\n"                                                                   \
    "    mad.lo.u64 %at, %i, %stride, %to;\n"                                                      \
    "    st.u32 [%at], %word;\n"                                                                   \
    "    add.u64 %i, %i, %step;\n"                                                                 \
    "    bra next;\n"                                                                              \
    "spin:\n"                                                                                      \
    "    mov.u64 %now, %globaltimer;\n"                                                            \
    "    setp.ge.u64 %done, %now, %until;\n"                                                       \
    "    @!%done bra spin;\n"                                                                      \
    "    ret;\n"                                                                                   \
    "}\n"

#endif
