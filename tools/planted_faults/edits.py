"""The faults that are listed by file, and where the tests of each optimization are."""

from __future__ import annotations

EDITS: dict[str, list[tuple[str, str]]] = {
    "dead_code": [
        ("insort(unused, orphan)", "unused.append(orphan)"),
        ("not node.is_impure(impure_random=True)", "node.op == 'call_function'"),
        ("if is_due:", "if False:"),
    ],
    "cache": [
        ("call.sizes and has_missed", "False"),
        ("recipe.has_slack and has_missed", "False"),
        ("known.questions.repeat(call.inputs)", "True"),
        (" or _has_changed_its_arguments(key, call)", ""),
        ("not call.effects.are_none() or ", ""),
    ],
    "effects": [
        ("self._knowledge == _knowledge(self._env)", "True"),
        ("not any(map(_holds_a_symbol, self._inputs))", "True"),
        ("self._versions == self._versions_now()", "True"),
        ("self._random_state == _random_state()", "True"),
    ],
    "purity": [
        ("VERDICTS.get(id(op))", "next(iter(VERDICTS.values()), None)"),
        ("    original = original_of(op)\n", "    original = op\n"),
        (" and self._has_own_kernels(op)", ""),
        ("or _has_only_its_librarys_kernels(original)", "or original.namespace in _LIBRARIES"),
    ],
    "lazy_facts": [
        ("        for question in questions:\n                question(tensor)", "        pass")
    ],
    "recipes": [(" or model._is_view()", ""), ("if foreign and", "if False and")],
    "history": [
        ("FUNCTIONS.get(name)", "next(iter(FUNCTIONS.values()), None)"),
        ("t.view_as(t) for", "t for"),
    ],
    "spec_views": [
        ("    if changed:\n        _end_epoch()", "    pass"),
        (" and field.compare", ""),
    ],
    "garbage_collection": [
        ("gc.set_threshold(*before)", "pass"),
        ("            gc.collect()\n", ""),
    ],
    "graph_building": [("args or (), kwargs or {}", "args or (), {}")],
    "lazy_code": [
        ("    sort_lookup_table(self._graph)\n", ""),
        ("serials.take(1)", "serials.take(0)"),
        ("serials.starting_at(self.serial), ", ""),
    ],
    "graph_snapshot": [
        ("id(target) in PRINTABLE", "bool(PRINTABLE)"),
        ("op, target, (), {}, annotation)", "op, target, (), {}, None)"),
    ],
    "provenance": [("history.copy()", "history")],
    "decomposition_setup": [("kernels | op.py_kernels", "op.py_kernels | kernels")],
    "decomposition_trace": [
        ("while len(cache) > cached:", "while False:"),
        ("is not None and trace.is_static", "is not None and False"),
        ("            serials.take(serial - serials.upcoming())\n", ""),
    ],
    "graph_run": [
        ("known.has_views and self._needs_real_view(node)", "False"),
        ("if is_view and (", "if False and ("),
        ("if self._is_alone and not is_settled:", "if False:"),
        ("if self._functional_mode._tokens:", "if False:"),
        (
            "key.extend((argument.facts, argument.requires_grad))",
            "key.extend((argument.facts, None))",
        ),
        ("            [v.node or id(v.fake) for v in inputs],\n", ""),
        ("            storages(v.fake for v in inputs),\n", ""),
    ],
    "graph_facts": [
        ("is_marked, is_free, is_free", "is_marked, is_free, False"),
    ],
    "expansions": [
        ("args = args[0], *operands.grid, *args[3:]", "pass"),
        ("if step.is_symbolic:", "if False:"),
    ],
    "guard_code": [("else ([], expr)", "else ([], 'False')")],
    "range_constraints": [(" and known[0] == contents", ""), ("answer.copy()", "answer")],
    "affine_results": [('    "_quantize_affine_no_dtype_cast",\n', "")],
    "blame": [("().update(_FILES)", "()")],
    "frame_stack": [("co_stacksize=_WORDS", "co_stacksize=64")],
    "carrying": [
        (" or old.key != key", ""),
        ("None if call.stands_alone else", "None if True else"),
        ("facts != old.facts or ", ""),
        (" or not are_identical(parts, old.parts)", ""),
        ("        facts.append(tensor._version)\n", ""),
        ("self.earlier.pop(identity)", "old"),
        ("if size not in call.sizes:", "if False:"),
        ("_is_upstreams(type(self).__module__) and ", ""),
        (" and _only_upstream_runs_in(stage)", ""),
    ],
    "view_replacement": [
        ("node not in doubtful and ", ""),
        ("            links[source].append(node)\n", ""),
        ("            links[node].append(source)\n", ""),
        ("            self._holders[id(new)].append(node)\n", ""),
        ('tree_map(lambda spec: spec, node.meta["spec"])', 'node.meta["spec"]'),
        ("copies[::-1]", "copies"),
    ],
    "vulkan_patterns": [
        ("            _draw_inputs(graphs)\n", ""),
        ("if _texts_of(graphs) == texts:", "if True:"),
    ],
    "fake_results": [("may_view=func.is_view", "may_view=True")],
    "plain_tensors": [("subclass, out=out)", "subclass, out=None)")],
    "replay": [
        ('state.pop("node_debug_str", None)', "pass"),
        ('"from_node": [source]', '"from_node": []'),
    ],
    "arm_stack_traces": [
        ("may_fold or is_limited", "is_limited"),
        ("may_fold or is_limited", "may_fold"),
        ("if is_stock else", "if name == 'format_stack' else"),
        ("frames[1:2]", "frames[:1]"),
        (" and index == -2", ""),
    ],
    "constant_placeholders": [("if table.has_user_input_before(at):", "if False:")],
    "input_table": [("islice(before.items(), rank)", "before.items()")],
    "sibling_modules": [('"@" in text or "\\n" in text', '"@" in text')],
    "signature_lookups": [
        ("SimpleNamespace(**{side: getattr(self, side)})", "self"),
        ("if type(value) in (tuple, MappingProxyType):", "if True:"),
    ],
    "unused_parameters": [
        (
            "copy.deepcopy(_with_inputs(signature, staying))",
            "_with_inputs(signature, staying)",
        )
    ],
    "capability_partitioner": [("__getitem__, reverse=True)", "__getitem__)")],
    "sweep": [(" or known & (part.name | other.name)", "")],
    "group_partitioner": [("    self._process_getitem_nodes(partitions, assignment)\n", "")],
    "delegate_results": [
        ("result = _cache.recall(key, call)", "result = _cache.recall(key := key[:1], call)")
    ],
    "delegation": [("owner.highest_debug_handle += 1", "pass")],
    "attribute_names": [("return {} if runs_foreign_code else reached", "return reached")],
    "batch_norm_folding": [("    aids=[dead_code.PATCH],\n", "")],
    "device_lookup": [
        ("device = scan(module)", "device = patch.stock(module)"),
        ("in_stage and module in", "False and module in"),
    ],
    "histogram_search": [("c_float(quantile * total).value", "quantile * total")],
    "quantizer_patterns": [
        ("(2 if has_relu else 1)", "1"),
        ("        torch.randn(shape)\n", "        pass\n"),
    ],
    "memory_planning": [("self._split(last + 1)", "self._split(last)")],
    "weight_copies": [
        ("= is_dense and ", "= "),
        (" and self.dtype != torch.bool", ""),
        ("copies[self._cdata] = storage", "pass"),
        ("Parameter(data, self.requires_grad)", "Parameter(data)"),
        ("    spilling.release()\n    _insert", "    _insert"),
    ],
    "weight_bytes": [
        ("bytes(len(self))", "bytes(len(self) + 1)"),
        ("cord.__class__ = _ReleasingCord", "pass"),
    ],
    "traced_weights": [
        ("spilling.spill_storage(storage,", "spilling.spill_storage(tensor.untyped_storage(),")
    ],
    "tosa_constants": [("tensor.SetDimSize(dimension, size)", "pass")],
    "splicing": [("value + sign * (added", "value + (added")],
    "raw_copies": [("stack.callback(_remove, array_type)", "pass")],
    "spilling": [
        ("self.pages.page_out()", "self.pages.discard()"),
        ("if record.still_owns_pages():", "if True:"),
        ("            _read_ends(record, file.fileno())\n", ""),
        ("record.size + room.reserve", "record.size"),
        ("record.pages.forbid_writes()", "pass"),
    ],
    "arm_decompositions": [("<= {int}:", "!= {str}:")],
    "arm_permute_constants": [("        *signature.inputs_to_parameters,\n", "")],
    "permute_regions": [
        ("node.target not in permute_pass._VIEW_OPS", "True"),
        ("3 * limit", "limit"),
    ],
    "tosa_results": [
        ("return _describe_specification(spec), ", "return True, "),
        ("weakref.ref(shape_env)", "True"),
    ],
    "xnnpack_patterns": [
        ("        _prime(build, self.container.built_by(build_as_then))\n", ""),
        ("_aten.any.dim)", "_aten.all.dim)"),
        ("((1, 3, 4, 4),)", "()"),
    ],
}

OWNERS = {
    "blame": "frame_stack",
    "effects": "fake_results",
    "cache": "fake_results",
    "carrying": "fake_results",
    "history": "fake_results",
    "recipes": "fake_results",
    "lazy_facts": "fake_results",
    "purity": "fake_results",
    "symbols": "fake_results",
    "graph_facts": "decomposition_trace",
    "graph_run": "decomposition_trace",
    "traced_values": "decomposition_trace",
    "spec_views": "signature_lookups",
    "expansions": "decomposition_trace",
    "graph_snapshot": "lazy_code",
    "input_table": "constant_placeholders",
    "sweep": "capability_partitioner",
    "splicing": "tosa_constants",
    "raw_copies": "weight_bytes",
    "spilling": "weight_copies",
}
"""The optimization whose tests are to catch a fault in a mechanism or a helper."""

TESTS = {
    "affine_results": "dynamic",
    "arm_decompositions": "scaling",
    "attribute_names": "names",
    "batch_norm_folding": "scaling",
    "constant_placeholders": "constant_placeholders",
    "decomposition_trace": "decomposition_trace effects dynamic",
    "dead_code": "rewrite_loops",
    "delegate_results": "fake_results",
    "delegation": "delegation",
    "device_lookup": "device_lookup",
    "fake_results": "carrying effects fake_results dynamic",
    "frame_stack": "gains",
    "garbage_collection": "memory gains",
    "lazy_code": "lazy_code lowerings.a_traced_submodule",
    "permute_regions": "rewrite_loops",
    "quantizer_patterns": "lowerings.a_quantized_submodule",
    "signature_lookups": "signature_lookups",
    "tosa_constants": "weights",
    "traced_weights": "weights",
    "weight_bytes": "weights",
    "weight_copies": "weights",
}
"""The test files, and with a dot the trials, that are run after an optimization's own trials."""

IS_BEFORE_1_6 = {
    "        *signature.inputs_to_parameters,\n": True,
    "3 * limit": True,
    **dict.fromkeys((old for old, _ in EDITS["view_replacement"]), False),
    "node.target not in permute_pass._VIEW_OPS": False,
}
"""The edits to code that is reached only before ExecuTorch 1.6, or only from then on."""
