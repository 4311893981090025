"""Facts about code that codemods and the validator share. A codemod may use these modules, whose main names follow.

facts        facts, facts_at, unit_of, remembered
scopes       Scopes, Definition, is_in_scope, is_captured; declarations: Variable, Use, declared, without_void
types        Types, template_parameters, macro_expression; ctype: CType; constants: constant; mathlib
symbols      Symbols, Callee, Meanings, owner, class_of, qualifier; macros: Unit, Define
expressions  arguments, argument_position, callee, operator, bare, last_name, cast_operand, in_macro_argument,
             full_name, factors, terms, float_literal; scalars: magnitude, as_float
destinations destination, Destination
calls        calls, macro_uses, users, call_of, name_at, is_plain, launch_calls, launch_offsets, LAUNCH,
             expansions, is_named_as_value, count_mentions, is_writable, names_in, documents_with
instances    Instances
control      guards, loops, exits, loop_tests, following, head_of, head_words, macro_words, Guard, Exit, Head
divergence   divergence; writes: hidden_writes, may_write, macros_naming
values       Solver, reachable, Frame, Value, Trail
flow         Flow, Step, is_picked; carried: Carried, may_change; reductions: Reductions, Helpers, Helper, is_shuffle
integers     sources, producer, type_of; indices: is_index, rejoined; limits: reach; extents: by_name
ranges       estimate, bound, is_large, is_risky_product, is_large_product, macro_factors
turns        turns, nested, Turns
builds       flag_for, defines, include_dirs
doubles      double_operation
triton_values values_of, TritonValues, Widths; triton_ranges: TritonRanges; triton_parameters: Roles
global_memory is_global, accesses; static_shared: static_bytes, static_excess; shared_need: needs_shared
checks       reads_last_error, may_check, reaches, takes_a_status, runs_argument_once, is_one_statement,
             leans_on_caller, locals_of, has_one_argument
statuses     heeds; last_error: fate, Fate, reader_after, name_of
dropped      is_lost, why_dropped, why_left; cleanup: is_last_resort, must_not_throw
mentions     mentions, calls_of, callers_of, entries, definitions, holder_of, run_by_callee; trials: is_test, is_trial
visibility   is_declared, is_implied, undefined_at, has_aten, possible_definitions; known: is_known
streams      streams_of, on_default_stream, is_default, named_default; devices: sets_device, callers_set_device
arms         arms_around, is_conditional_within, is_only_with_cuda, conditions_of; targets: Target
text         code_of, body_code, macro_code, define_code
messages     shown, where, refusal, unseen
aten         uses_torch, Tensors
rust         locals_at, declaration, resolve, item, method_call, data_type, is_reference;
             rust_floats: Floats; rust_sums: sum_in
kernels      Kernel, find_kernels, kernels_in; overloads: family, namesakes; dynamic_shared: DynamicShared
launches     Launch, launches_of, launches_in, kernels_of, host_files, untraced_uses, evaluate,
             launches_without_shared, launch_bounds, triton_uses; signatures: declarations_of
tensors      tensors_in, Given, Graph, Value, Need, Layout, upstream, downstream, views_of, bound_to, writer_of
host         cuda, rust, python: the parts of calls and statements; modules: Modules;
             imports: imported, in_library, assignments, defined_in;
             pointers: Pointers, outlives; cupy: raw_call, accesses; triton: is_kernel, TritonKernels
"""
